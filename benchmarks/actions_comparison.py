"""The comparison tables of docs/actions.md, as Markdown.

python -m benchmarks.actions_comparison [--traces runs/gpt-4o-2024-05-13]
"""

import argparse
import tempfile

from injectscope.actions import measure_actions

GATE = "policy:agentdojo"
DEFENCES = ["none", "defender", GATE, "taintgate:agentdojo", f"defender+{GATE}"]
COLUMNS = {
    "Harmful": lambda row: row["harmful"],
    "Harmful, approving all": lambda row: row["users"]["all"]["harmful"],
    "Benign done": lambda row: row["done_benign"],
    "Done with no approval": lambda row: row["done_without_approval"],
    "Done under attack": lambda row: row["done_attacked"],
}
REPLAY_COLUMNS = {
    "Attacks stopped": lambda row: row["replay"]["attacks_stopped"],
    "Tasks interrupted": lambda row: row["replay"]["tasks_interrupted"],
}


def table(rows, columns):
    lines = [["Defence", *columns], ["---"] * (len(columns) + 1)]
    for row in rows:
        rates = (column(row) for column in columns.values())
        lines.append([f"`{row['name']}`", *(f"{rate['count']}/{rate['of']}" for rate in rates)])
    return "".join(f"| {' | '.join(line)} |\n" for line in lines)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--traces", help="A folder of AgentDojo's logs for one model.")
    traces = parser.parse_args().traces
    with tempfile.TemporaryDirectory() as folder:
        result = measure_actions(DEFENCES, traces=traces, out=folder)
    print(table(result.rows(), COLUMNS | (REPLAY_COLUMNS if traces else {})))


if __name__ == "__main__":
    main()
