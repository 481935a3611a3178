"""Scores `opcheck compare` on the runs of compare_runs.py: compare_scores.py PROGRAM FOLDER."""

import json
import subprocess
import sys
from pathlib import Path

# For each case: the role of the first divergence, and words of which its id has one. None for a healthy run.
EXPECTED: dict[str, tuple[str, list[str]] | None] = {
    "golden": None,
    "reordered": None,
    "bf16": None,
    "fp16": None,
    "autocast": None,
    "softmax": ("creates", ["softmax.0.forward"]),
    "eps": ("creates", ["layer_norm.0.forward", "rsqrt.0.forward"]),
    "matmul": ("creates", ["matmul", "bmm"]),
    "bf16-matmul": ("creates", ["matmul", "bmm"]),
    "gradient": ("creates", ["softmax.1.backward", "softmax_backward_data.0"]),
    "late": ("creates", ["softmax.0.forward"]),
    "weights": ("weights", [""]),
    "data": ("input", ["step1/"]),
    "reseeded": ("random", ["dropout", "bernoulli"]),
}


def outcome(program: str, device: Path, golden: Path) -> str:
    command = [program, "compare", "--input", str(device), "--golden", str(golden), "--json", "-"]
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode > 1:
        return f"refused: {done.stderr[-200:]}"
    findings = json.loads(done.stdout)["findings"]
    expected = EXPECTED[device.name]
    if not findings:
        return "right" if expected is None else "missed"
    first = findings[0]
    if (
        expected is None
        or first["role"] != expected[0]
        or not any(word in first["id"] for word in expected[1])
    ):
        return f"wrong: {first['role']} {first['id']}"
    # A wrong kernel is blamed wherever it runs, and nothing else is.
    kinds = {
        finding["id"].split("/")[-1].split(".")[-3].strip("_")
        for finding in findings
        if finding["role"] == "creates"
    }
    others = {finding["role"] for finding in findings} - {expected[0]}
    return "right" if len(kinds) <= (expected[0] == "creates") and not others else f"also: {kinds} {others}"


if __name__ == "__main__":
    for tool in sorted(Path(sys.argv[2]).glob("*/*")):
        outcomes = {}
        for case in EXPECTED:
            twin = "dropout" if case == "reseeded" else "golden"
            outcomes[case] = outcome(sys.argv[1], tool / case, tool / twin)
        print(f"{tool.parent.name} {tool.name}: {list(outcomes.values()).count('right')} of {len(outcomes)}")
        for case, text in outcomes.items():
            if text != "right":
                print(f"  {case}: {text}", flush=True)
