"""Scores each standard on generated, labelled kernels: scoreboard.py OPCHECK SEED...

Needs torch, onnx and onnxruntime, and scripts/ on PYTHONPATH.
"""

import json
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

from make import write

STANDARDS = ["budget", "tolerance", "ulp", "msprobe", "msit"]


def score(opcheck: str, dump: Path, standard: str, labels: dict[str, dict[str, Any]]) -> Counter[str]:
    command = [opcheck, "--input", str(dump), "--standard", standard, "--json", "-"]
    report = json.loads(subprocess.run(command, capture_output=True, check=False).stdout)
    results = {result["id"].split("/")[-1]: result for result in report["results"]}
    counts: Counter[str] = Counter()
    for name, label in labels.items():
        verdict = results[name]["verdict"]
        if label["cause"] is None:
            counts.update(sound=1, alarms=verdict != "pass")
        else:
            counts.update(faulty=1, caught=verdict in ("warn", "fail"), failed=verdict == "fail")
            counts.update(named=results[name]["cause"] == label["cause"])
    return counts


def main(opcheck: str, seeds: list[int]) -> None:
    totals: dict[str, Counter[str]] = {standard: Counter() for standard in STANDARDS}
    for seed in seeds:
        with tempfile.TemporaryDirectory() as scratch:
            labels = write(Path(scratch), seed)
            for standard, total in totals.items():
                total.update(score(opcheck, Path(scratch), standard, labels))
    print(f"{totals['budget']['faulty']} faulty and {totals['budget']['sound']} sound outputs\n")
    print("| `--standard` | Faults caught | As `fail` | Right cause | Sound outputs not passed |")
    print("|---|---|---|---|---|")
    for standard, total in totals.items():
        shares = [total[key] / total["faulty"] for key in ("caught", "failed", "named")]
        cells = " | ".join(f"{share:.1%}" for share in [*shares, total["alarms"] / total["sound"]])
        print(f"| `{standard}` | {cells} |")


if __name__ == "__main__":
    main(sys.argv[1], [int(seed) for seed in sys.argv[2:]])
