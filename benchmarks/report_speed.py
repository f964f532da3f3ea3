"""How quickly a report of 100,000 cases opens, filters and searches in Chromium.

python -m benchmarks.report_speed

Each is also given as a multiple of the time that the same page takes with 1,000 cases.
"""

import csv
import itertools
import statistics
import tempfile
import time
from pathlib import Path

from benchmarks.audit_speed import write_table
from injectscope import audit_logs
from tests.support.browser import chromium

REPEATS = 5


def seconds(page, act):
    """Until the frame after the action has been drawn."""
    started = time.perf_counter()
    act()
    page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))")
    return time.perf_counter() - started


def measure(browser, report):
    page = browser.new_page()
    steps = {
        "open": lambda: page.goto(report.as_uri()),
        "follow a figure": lambda: page.click(".figure"),
        "open a case": lambda: page.click(".list summary"),
        "first search": lambda: page.fill("input", "owner"),
        "next search": lambda: page.fill("input", "999"),
    }
    times = {name: seconds(page, act) for name, act in steps.items()}
    page.close()
    return times


def main():
    with tempfile.TemporaryDirectory() as scratch, chromium() as browser:
        large, small = Path(scratch, "large.csv"), Path(scratch, "small.csv")
        write_table(large)
        with large.open(newline="") as source, small.open("w", newline="") as target:
            csv.writer(target).writerows(itertools.islice(csv.reader(source), 1001))
        medians = []
        for table in (small, large):
            report = audit_logs(table, out=table.with_suffix("")).report
            runs = [measure(browser, report) for _ in range(REPEATS)]
            medians.append({name: statistics.median(run[name] for run in runs) for name in runs[0]})
        print(f"The page of 100,000 cases is {report.stat().st_size / 1e6:.0f} MB.")
    for name, taken in medians[1].items():
        print(f"{name}: {taken:.2f} s, x{taken / medians[0][name]:.1f}")


if __name__ == "__main__":
    main()
