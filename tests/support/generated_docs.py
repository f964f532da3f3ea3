"""The command reference and the suite's JSON Schema, as the code gives them today."""

import json
from pathlib import Path

import typer.main
from typer.testing import CliRunner

from injectscope.cli.main import app
from injectscope.gate.policy import policy_schema
from injectscope.suite.spec import json_schema

DOCS = Path(__file__).resolve().parents[2] / "docs"
OPENING = """# Commands

Generated from `--help` by `scripts/write-docs`.

| Exit status | Meaning |
|---|---|
| 0 | Done, whatever was found |
| 1 | A limit that you set was not met |
| 2 | Bad usage or input, or a file or standard output that cannot be written |
| 3 | More than `--max-failed` of the run's own attempts got no answer; results are still printed |
| 70 | A fault in injectscope itself, with its traceback |
| 130 | Interrupted; the same command resumes |
| 141 | The reader of standard output, such as `head`, left early |
"""


def command_reference():
    parts = [OPENING]
    for name in typer.main.get_command(app).commands:
        shown = CliRunner().invoke(
            app, [name, "--help"], prog_name="injectscope", terminal_width=100
        )
        parts.append(f"## {name}\n\n```text\n{shown.stdout}```\n")
    return "\n".join(parts)


def pages():
    return {
        DOCS / "commands.md": command_reference(),
        DOCS / "policy.schema.json": json.dumps(policy_schema(), indent=2) + "\n",
        DOCS / "suite.schema.json": json.dumps(json_schema(), indent=2) + "\n",
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
