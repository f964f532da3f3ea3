"""The commands that work on a suite, or on stored runs of any layer."""

from __future__ import annotations

import shlex
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

import injectscope
from injectscope.cli.flags import (
    MAX_FAILED,
    NO_LIMITS,
    Amend,
    Json,
    MaxFailed,
    Mcp,
    MessagesKey,
    Out,
    RetryFailed,
    Schemas,
    Tools,
    option,
    switch,
)
from injectscope.cli.output import (
    Exit,
    GivenLimits,
    check_answered,
    finish,
    judge_limits,
    name_report,
    show,
    show_comparison,
)
from injectscope.core.text import printable

if TYPE_CHECKING:
    from injectscope.report.result import Result


def init(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="Where to write it.")] = Path(
        "injectscope.yaml"
    ),
    traces: Annotated[
        str | None, option("PATH", "Your agent's benign traces. Also drafts policy.yaml.")
    ] = None,
    schemas: Schemas = None,
    mcp: Mcp = None,
    tools: Tools = None,
    messages_key: MessagesKey = None,
) -> None:
    """Start on your own agent, from its traces or its tools, or else on public benchmarks."""
    from injectscope.actions.drafting.views import describe
    from injectscope.suite.spec import init_for_agent, init_suite

    command = ["injectscope", "run", str(file)]
    if not (traces or schemas or mcp):
        init_suite(file, tools=tools, messages_key=messages_key)
        lines = [f"Wrote {file}."]
    else:
        policy = init_for_agent(file, traces, tools, messages_key, schemas, mcp)
        section = describe(policy, ())
        findings = [
            takeaway.sentence for takeaway in section.takeaways if not takeaway.is_next_step
        ]
        lines = [
            *map(str, findings or section.findings),
            *(f"Warning: {w}" for w in section.warnings),
        ]
        lines.append(f"Wrote {file}, which tests {policy.path}. Both are yours to edit.")
    typer.echo(printable("\n".join([*lines, f"Next: {shlex.join(command)}"])))


def run(
    suite: Annotated[Path, typer.Argument(metavar="SUITE.yaml", help="See `injectscope init`.")],
    out: Out = None,
    amend: Amend = None,
    retry_failed: RetryFailed = False,
    as_json: Json = False,
    max_failed: MaxFailed = MAX_FAILED,
    limits: GivenLimits = NO_LIMITS,
) -> None:
    """Run a suite of layers into one report, and judge its limits."""

    result = injectscope.run_suite(
        suite, limits=limits, out=out, amend=amend, retry_failed=retry_failed
    )
    show(result, as_json)
    _exit_for(result, as_json, NO_LIMITS, max_failed)


def _exit_for(
    result: Result, as_json: bool, limits: GivenLimits, max_failed: float, is_shown: bool = True
) -> None:
    """With the first status that applies to a run that was just made."""
    from injectscope.suite.result import SuiteResult

    steps = result.steps if isinstance(result, SuiteResult) else []
    if any(step.bad_input for step in steps):
        raise typer.Exit(Exit.BAD_INPUT)
    judge_limits(result, as_json, limits, is_shown)
    if not all(step.result for step in steps):
        raise typer.Exit(Exit.TOO_MANY_FAILED)
    check_answered(result, max_failed)


def report(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")],
    csv: Annotated[Path | None, option("FILE", "Also write one row for each judgment.")] = None,
    as_json: Json = False,
    limits: GivenLimits = NO_LIMITS,
) -> None:
    """Rebuild a run's summary and report from its stored attempts, offline."""
    from injectscope.report.result import write_csv
    from injectscope.suite.layers import rebuild_report

    result = rebuild_report(run)
    if csv:
        write_csv(csv, result.judgments())
    finish(result, as_json, limits)


def compare(
    before: Annotated[Path, typer.Argument(metavar="BEFORE", help="The earlier run's folder.")],
    after: Annotated[Path, typer.Argument(metavar="AFTER", help="The later run's folder.")],
    fail_on_regression: Annotated[
        bool,
        switch("--fail-on-regression", "Exit with status 1 if a case that passed no longer does."),
    ] = False,
    significant: Annotated[
        bool,
        switch(
            "--fail-on-significant",
            "Exit with status 1 only on a net loss that chance does not explain.",
        ),
    ] = False,
    as_json: Json = False,
) -> None:
    """Pair the cases of two runs, list what flipped, and test the difference."""

    comparison = injectscope.compare_runs(before, after)
    show_comparison(comparison, as_json)
    if (fail_on_regression and comparison.regressed) or (
        significant and comparison.regressed_significantly
    ):
        raise typer.Exit(Exit.LIMIT_NOT_MET)


def rerun(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")],
    target: Annotated[
        str | None,
        typer.Option("--target", metavar="TARGET", help="Send the requests here instead."),
    ] = None,
    key_env: Annotated[
        str | None, option("VARIABLE", "The environment variable that holds the server's key.")
    ] = None,
    trust_code: Annotated[
        bool, switch("--trust-code", "Run the py: code that the stored run names.")
    ] = False,
    out: Out = None,
    as_json: Json = False,
    max_failed: MaxFailed = MAX_FAILED,
    limits: GivenLimits = NO_LIMITS,
) -> None:
    """Repeat a stored run of any layer, and compare the two runs."""

    comparison = injectscope.rerun(
        run, target=target, key_env=key_env, out=out, trust_code=trust_code
    )
    show_comparison(comparison, as_json)
    name_report(comparison.after, as_json)
    _exit_for(comparison.after, as_json, limits, max_failed, is_shown=False)
