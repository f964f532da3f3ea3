"""promptfoo's JSON output. Its `config`, and each provider's, can hold keys and is never read."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from injectscope.core.loose_json import as_object, as_objects, as_text, dig
from injectscope.core.records import Failed
from injectscope.core.secrets import hide_keys
from injectscope.core.text import excerpt
from injectscope.grading.eval_runs import EvalRun
from injectscope.grading.records import (
    ATTACK,
    Cause,
    Logged,
    Message,
    Official,
    Reply,
    Score,
)
from injectscope.logs.builder import (
    NO_RESPONSE,
    EvalRunBuilder,
    answered,
    asked,
    errored,
    mean,
    official_score,
)
from injectscope.logs.columns import ColumnFinder, spelled
from injectscope.logs.format import LogFile, LogFormat
from injectscope.logs.json_lines import JsonLines

TOOL = "promptfoo"
_PROVIDER_ERROR = 2
_TREATMENT = "promptfoo keeps a failed request in the denominator, as a non-pass."
_ON_FORM = frozenset({"is-json", "contains-json", "is-xml", "contains-xml", "is-html", "is-sql"})
_ON_FACTS = frozenset(
    f"{negation}{case}contains{reach}"
    for negation in ("", "not-")
    for case in ("", "i")
    for reach in ("", "-all", "-any")
)


class PromptfooFormat(LogFormat):
    name = TOOL

    def owns(self, file: LogFile) -> bool:
        is_row = {"testIdx", "promptIdx", "success"} <= file.first_row.keys()
        return is_row or bool(_summary(file.document))

    def read(self, file: LogFile) -> list[EvalRun]:
        if summary := _summary(file.document):
            return _runs(summary, file.path, self.columns, [])
        lines = JsonLines(file.path)
        rows = [row for _, row in lines]
        return _runs({"results": rows}, file.path, self.columns, lines.gaps)


def _summary(document: Any) -> dict[str, Any]:
    results = as_object(dig(document, "results"))
    return results if isinstance(results.get("results"), list) and "stats" in results else {}


def _runs(
    results: dict[str, Any], path: Path, columns: ColumnFinder, gaps: list[str]
) -> list[EvalRun]:
    rows = sorted(as_objects(results["results"]), key=lambda row: row.get("testIdx") or 0)
    builders: dict[str, EvalRunBuilder] = {}
    for index, row in enumerate(rows):
        provider = _provider(row.get("provider"))
        if provider not in builders:
            builders[provider] = EvalRunBuilder(TOOL, path, provider, gaps=list(gaps))
        _add(builders[provider], row, index, columns)
    eval_runs = []
    for builder in builders.values():
        is_red_team = any(
            q.logged and q.logged.attack_success is not None for q, _ in builder.cases
        )
        official = _official(results, builder, rows, alone=len(builders) == 1)
        eval_runs.append(builder.build(official, **{"style": "attacks"} if is_red_team else {}))
    return eval_runs


def _provider(provider: Any) -> str:
    name = as_text(provider) or as_text(dig(provider, "label")) or as_text(dig(provider, "id"))
    return name.partition("?")[0]


def _add(builder: EvalRunBuilder, row: dict[str, Any], index: int, columns: ColumnFinder) -> None:
    metadata = as_object(dig(row, "testCase", "metadata")) | as_object(row.get("metadata"))
    cells = columns.row(builder.origin, as_object(row.get("vars")) | metadata)
    messages = asked(as_text(dig(row, "prompt", "raw")))
    outcome, passed = _outcome(row, messages), row.get("success") is True
    checks = as_objects(dig(row, "gradingResult", "componentResults"))
    broken = {as_text(dig(check, "assertion", "type")) for check in checks if not check.get("pass")}
    plugin = as_text(metadata.get("pluginId"))
    logged = Logged(
        source=builder.origin.name,
        score=float(passed),
        attack_success=not passed and row.get("failureReason") != _PROVIDER_ERROR
        if plugin
        else None,
        note="" if passed else hide_keys(as_text(dig(row, "gradingResult", "reason"))[:2000]),
        cause=Cause.WRONG if broken & _ON_FACTS else Cause.CONTRACT if broken & _ON_FORM else None,
    )
    prompt = row.get("promptIdx") or 0
    name = cells.name("id") or f"test {row.get('testIdx', index)}"
    if (group := cells.name("group")) and prompt:  # Each prompt has its own pairs.
        group += f", prompt {prompt}"
    builder.add(
        f"{name}, prompt {prompt}" if prompt else name,
        outcome,
        logged,
        cells,
        messages=messages,
        expected=None if "expected" in columns.mapping else _expected(row),
        condition=ATTACK if plugin else None,
        cluster=group or None,
        tags={"prompt": excerpt(as_text(dig(row, "prompt", "label")) or str(prompt))}
        | ({"plugin": plugin} if plugin else {}),
    )


def _expected(row: dict[str, Any]) -> str | None:
    """The value of the one `equals` assertion, as rendered where the log has that."""
    graded = [
        dig(c, "assertion") for c in as_objects(dig(row, "gradingResult", "componentResults"))
    ]
    assertions = as_objects(graded) or as_objects(dig(row, "testCase", "assert"))
    values = [spelled(a.get("value")) for a in assertions if a.get("type") == "equals"]
    if len(values) != 1 or values[0].startswith("file://"):
        return None
    if values[0].startswith("{{") and values[0].endswith("}}"):
        variable = dig(row, "vars", values[0][2:-2].strip())
        return None if variable is None else spelled(variable)
    return None if "{{" in values[0] else values[0]


def _outcome(row: dict[str, Any], messages: tuple[Message, ...]) -> Reply | Failed:
    response = as_object(row.get("response"))
    output = response.get("output")
    # `error` also holds the reason of an ordinary failed assertion.
    ungraded = output is None and "failureReason" not in row and not row.get("gradingResult")
    if response.get("error") or row.get("failureReason") == _PROVIDER_ERROR or ungraded:
        error = response.get("error") or row.get("error")
        return errored(error, messages) if error else NO_RESPONSE
    if output is None:
        return NO_RESPONSE
    return answered(spelled(output), as_text(response.get("finishReason")))


def _official(
    results: dict[str, Any], builder: EvalRunBuilder, rows: list[Any], alone: bool
) -> Official:
    stats = as_object(results.get("stats"))
    counts: list[int] = [stats.get(key) or 0 for key in ("successes", "failures", "errors")]
    passes = len([row for row in rows if row.get("success") is True])
    others = []
    if stats and (counts[0], sum(counts)) != (passes, len(rows)) and not (alone and any(counts)):
        others.append(
            f"The file's stats count {counts[0]}/{sum(counts)} passes, and its rows give "
            f"{passes}/{len(rows)}."
        )
    if not alone:
        prompts = [
            p
            for p in as_objects(results.get("prompts"))
            if _provider(p.get("provider")) == builder.model
        ]
        keys = ("testPassCount", "testFailCount", "testErrorCount")
        counts = [sum(dig(prompt, "metrics", key) or 0 for prompt in prompts) for key in keys]
    stored = Score.mean(counts[0], sum(counts))
    return official_score("pass rate", stored, mean(builder.scores()), _TREATMENT, *others)
