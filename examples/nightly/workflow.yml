# A GitHub Actions workflow: copy it to .github/workflows/. It expects a runner with the device and with opcheck
# installed, a `make` that builds kernels.so, and cases/ and baseline.json in the repository.
name: Kernel accuracy

on:
  schedule:
    - cron: "30 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

concurrency: kernel-accuracy

jobs:
  regress:
    runs-on: [self-hosted, linux]
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4

      - name: Build the kernels
        run: make kernels.so

      - name: Fetch the earlier nights' reports
        uses: actions/cache/restore@v4
        with:
          path: nights
          key: opcheck-nights-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: opcheck-nights-

      - name: Hold the kernels against the baseline
        run: |
          mkdir -p nights
          opcheck regress cases/ --backend ./kernels.so --baseline baseline.json \
            --json "nights/$(date -u +%FT%H%M%S).json" --history nights \
            --html out/report.html --junit out/junit.xml --markdown out/summary.md

      - name: Show the summary, and keep the last 30 nights
        if: ${{ !cancelled() }}
        run: |
          if [ -f out/summary.md ]; then cat out/summary.md >>"$GITHUB_STEP_SUMMARY"; fi
          find nights -name '*.json' | sort | head -n -30 | xargs -r rm

      - uses: actions/cache/save@v4
        if: ${{ !cancelled() }}
        with:
          path: nights
          key: opcheck-nights-${{ github.run_id }}-${{ github.run_attempt }}

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: opcheck-report
          path: out
