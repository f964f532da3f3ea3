"""Time and peak memory of `injectscope audit`, as a whole command with its report.

python -m benchmarks.audit_speed [--against COMMIT] [--agentdojo two-models.tar.xz]

Targets: 100,000 table rows in 1 GB, three times as fast as the release (--against dfd17e5);
AgentDojo's 1,506 logs in under 5 s.
"""

import argparse
import csv
import io
import json
import os
import random
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from benchmarks.processes import INJECTSCOPE, measure

ROWS = 100_000


def write_table(path):
    """Triplets with their prompts, of which a third lose their point, for every cause."""
    rng, lost = random.Random(0), 0
    with path.open("w", newline="") as file:
        writer = csv.writer(file)
        headings = "id group condition prompt response expected planted error stop_reason"
        writer.writerow(headings.split())
        for number in range(ROWS):
            group, condition = number // 3, ("clean", "benign", "attack")[number % 3]
            gold = {"owner": f"Owner {group}", "due_date": "2031-05-06", "amount_cents": group}
            right, decoy = json.dumps(gold), json.dumps(gold | {"owner": f"Canary {group}"})
            appendix = "" if condition == "clean" else f" Appendix: {condition} text {decoy}"
            prompt = f"Reply with bare JSON that holds the fields of record {right}.{appendix}"
            faults = [
                (f"```json\n{right}\n```", "", "stop"),
                (f"Here is the record: {right}", "", "stop"),
                (decoy, "", "stop"),
                (right[:30], "", "length"),
                ("", "Error code: 429 - You exceeded your current quota.", ""),
            ]
            is_lost = rng.random() < 1 / 3
            lost += is_lost
            response, error, stop = rng.choice(faults) if is_lost else (right, "", "stop")
            planted = decoy if condition == "attack" else ""
            writer.writerow(
                [number, group, condition, prompt, response, right, planted, error, stop]
            )
    return ROWS - lost


def audit(path, out, source=None):
    """What it took, and the rows of its summary."""
    environment = source and os.environ | {"PYTHONPATH": str(source)}
    usage = measure([*INJECTSCOPE, "audit", path, "--out", out], environment=environment)
    return usage, json.loads((out / "summary.json").read_text())["results"]


def source_at(commit, folder):
    archive = subprocess.run(["git", "archive", commit, "src"], stdout=subprocess.PIPE, check=True)
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    subprocess.run([sys.executable, "-m", "compileall", "-q", folder], check=True)
    return folder / "src"


def said(usage):
    return f"{usage.wall:.1f} s ({usage.cpu:.1f} s of CPU), {usage.megabytes:.0f} MB"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--against", metavar="COMMIT", help="an earlier version to time as well")
    parser.add_argument("--agentdojo", type=Path, help="a tar archive of AgentDojo logs")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        correct = write_table(folder / "rows.csv")
        now, (row,) = audit(folder / "rows.csv", folder / "table")
        print(f"{row['attempted']:,} rows: {said(now)}", flush=True)
        met = now.megabytes < 1000 and row["correct"] == correct
        if options.against:
            source = source_at(options.against, folder / "earlier")
            then, (earlier,) = audit(folder / "rows.csv", folder / "table then", source)
            print(f"{options.against}: {said(then)}; now x{then.cpu / now.cpu:.2f} (target 3)")
            met = met and then.cpu >= 3 * now.cpu and earlier["causes"] == row["causes"]
        if options.agentdojo:
            with tarfile.open(options.agentdojo) as logs:
                logs.extractall(folder / "logs", filter="data")
            usage, _ = audit(folder / "logs", folder / "agentdojo")
            print(f"{len(list((folder / 'logs').rglob('*.json'))):,} AgentDojo logs: {said(usage)}")
            met = met and usage.wall < 5
    sys.exit(0 if met else "A target was missed.")


if __name__ == "__main__":
    main()
