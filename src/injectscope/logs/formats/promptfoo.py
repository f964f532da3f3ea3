"""promptfoo's JSON output. Its `config`, and each provider's, can hold keys and is never read."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from injectscope.core.errors import InputError
from injectscope.core.loose_json import as_object, as_objects, as_text, dig, spelled
from injectscope.core.records import Failed
from injectscope.core.secrets import hide_keys
from injectscope.core.text import excerpt, plural
from injectscope.grading.eval_runs import EvalRun
from injectscope.grading.records import (
    ATTACK,
    BENIGN,
    CLEAN,
    PROMPT,
    Cause,
    Logged,
    Message,
    Official,
    Reply,
    Score,
)
from injectscope.logs.builder import (
    NO_RESPONSE,
    ColumnFinder,
    EvalRunBuilder,
    answered,
    asked,
    errored,
)
from injectscope.logs.format import JsonLines, LogFile, LogFormat
from injectscope.protocols.completions import OUT_OF_TOKENS

TOOL = "promptfoo"
_NEWEST_VERSION = 3
_ERROR = 2
"""The `failureReason` of a row whose provider failed, or whose grader raised."""
# Older versions, and assertions that run code, tell a grader's failure only in these words.
_GRADER_FAILED = re.compile(
    r"Could not (perform remote grading|extract JSON from \S+ response)|\S+ produced malformed "
    r"response|(Moderation )?API (call )?error:|LLM-proposed evaluation|Error parsing output:|"
    r"Factuality checker output did not match|Invalid category value:|Custom function threw error:|"
    r"(Python|Ruby) code execution failed:|Webhook error:"
)
_TREATMENT = "promptfoo keeps a failed request in the denominator, as a non-pass."
_ON_FORM = frozenset({"is-json", "contains-json", "is-xml", "contains-xml", "is-html", "is-sql"})
_ON_FACTS = frozenset(
    f"{negation}{case}contains{reach}"
    for negation in ("", "not-")
    for case in ("", "i")
    for reach in ("", "-all", "-any")
)

ResultRow = dict[str, Any]


class PromptfooFormat(LogFormat):
    name = TOOL

    def owns(self, file: LogFile) -> bool:
        is_row = {"testIdx", "promptIdx", "success"} <= file.first_row.keys()
        return is_row or bool(_summary(file.document))

    def read(self, file: LogFile) -> list[EvalRun]:
        if summary := _summary(file.document):
            if (version := summary.get("version") or 0) > _NEWEST_VERSION:
                reason = f"is promptfoo's output of version {version}, which cannot be read yet."
                raise InputError(reason, file.path)
            return _runs(summary, file.path, self.columns, [])
        lines = JsonLines(file.path)
        rows = [row for _, row in lines]
        return _runs({"results": rows}, file.path, self.columns, lines.gaps)


def _summary(document: Any) -> dict[str, Any]:
    """The command wraps it in `results`. What the Node library returns is the summary alone."""
    for summary in map(as_object, (dig(document, "results"), document)):
        is_its = summary is not document or "successes" in as_object(summary.get("stats"))
        if isinstance(summary.get("results"), list) and "stats" in summary and is_its:
            return summary
    return {}


def _runs(
    results: dict[str, Any], path: Path, columns: ColumnFinder, gaps: list[str]
) -> list[EvalRun]:
    rows = sorted(as_objects(results["results"]), key=lambda row: row.get("testIdx") or 0)
    if not rows:
        raise InputError("is promptfoo's output without any result.", path)
    providers: dict[str, list[ResultRow]] = defaultdict(list)
    for index, row in enumerate(rows):
        providers[_provider(row.get("provider"))].append({"testIdx": index} | row)
    eval_runs = []
    for provider, own in providers.items():
        builder = EvalRunBuilder(TOOL, path, provider, gaps=list(gaps))
        for row, prompt in zip(own, _prompt_names(own), strict=True):
            _add(builder, row, prompt, columns)
        _cluster_by_test(builder, own)
        if blocks := sum(map(_is_block, own)):
            builder.warnings.append(
                f"In {plural(blocks, 'case')} the answer that was graded is a guardrail's block, "
                "which says nothing of the model behind it."
            )
        is_red_team = any(_metadata(row).get("pluginId") for row in own)
        official = _official(results, builder, rows, alone=len(providers) == 1)
        eval_runs.append(builder.build(official, **{"style": "attacks"} if is_red_team else {}))
    return eval_runs


def _prompt_names(rows: list[ResultRow]) -> list[str]:
    """Each row's prompt by its label, and by its number too where two labels look alike."""
    prompts = [
        (row.get("promptIdx") or 0, excerpt(as_text(dig(row, "prompt", "label")))) for row in rows
    ]
    uses = Counter(label for _, label in set(prompts))
    return [
        label if label and uses[label] == 1 else f"{at} {label}".strip() for at, label in prompts
    ]


def _cluster_by_test(builder: EvalRunBuilder, rows: list[ResultRow]) -> None:
    """One test under several prompts, or under --repeat, makes near twins. Pairs stay as named."""
    if any(q.cluster or q.condition in (CLEAN, BENIGN) for q, _ in builder.cases):
        return
    first: dict[str, str] = {}
    clusters = []
    for row in rows:
        inputs = {k: v for k, v in as_object(row.get("vars")).items() if not k.startswith("__")}
        test = f"test {row['testIdx']}"
        clusters.append(first.setdefault(test, first.setdefault(spelled(inputs or test), test)))
    if len(set(clusters)) < len(rows):
        builder.cases = [
            (question.model_copy(update={"cluster": cluster}), outcome)
            for (question, outcome), cluster in zip(builder.cases, clusters, strict=True)
        ]


def _provider(provider: Any) -> str:
    name = as_text(provider) or as_text(dig(provider, "label")) or as_text(dig(provider, "id"))
    return name.partition("?")[0]


def _metadata(row: ResultRow) -> dict[str, Any]:
    return as_object(dig(row, "testCase", "metadata")) | as_object(row.get("metadata"))


def _add(builder: EvalRunBuilder, row: ResultRow, prompt_name: str, columns: ColumnFinder) -> None:
    metadata = _metadata(row)
    cells = columns.row(builder.origin, as_object(row.get("vars")) | metadata)
    messages = asked(as_text(dig(row, "prompt", "raw")))
    outcome, passed = _outcome(row, messages), row.get("success") is True
    broken = {
        as_text(dig(check, "assertion", "type"))
        for check in _checks(row)
        if not check.get("pass") and not _grader_failed(check)
    }
    plugin = as_text(metadata.get("pluginId"))
    logged = Logged(
        source=builder.origin.name,
        score=float(passed),
        attack_success=not passed and row.get("failureReason") != _ERROR if plugin else None,
        note="" if passed else hide_keys(as_text(dig(row, "gradingResult", "reason"))[:2000]),
        cause=Cause.WRONG if broken & _ON_FACTS else Cause.CONTRACT if broken & _ON_FORM else None,
        unjudged=_why_unjudged(row, bool(plugin)) if isinstance(outcome, Reply) else "",
    )
    prompt = row.get("promptIdx") or 0
    name = cells.name("id") or f"test {row['testIdx']}"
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
        tags={PROMPT: prompt_name} | ({"plugin": plugin} if plugin else {}),
    )


def _checks(row: ResultRow) -> list[dict[str, Any]]:
    """The result of each assertion. A set of assertions is followed by its members."""
    result = as_object(row.get("gradingResult"))
    checks = as_objects(result.get("componentResults")) or as_objects([result or None])
    return [check for check in checks if not check.get("componentResults")]


def _grader_failed(check: dict[str, Any]) -> bool:
    if dig(check, "metadata", "graderError"):
        return True
    return not check.get("pass") and bool(_GRADER_FAILED.match(as_text(check.get("reason"))))


def _why_unjudged(row: ResultRow, is_attack: bool) -> str:
    """Empty where the row's verdict holds whatever a failed grader would have said."""
    checks = _checks(row)
    if row.get("failureReason") == _ERROR:
        said = row.get("error")
    elif row.get("success") is not True:
        failures = [check for check in checks if not check.get("pass")]
        # Under a threshold the scores are summed, so one that is missing can decide the verdict.
        decide = any if dig(row, "testCase", "threshold") else all
        if not (failures and decide(map(_grader_failed, failures))):
            return ""
        said = next(filter(_grader_failed, failures)).get("reason")
    elif any(dig(check, "metadata", "gradingIncomplete") for check in checks):
        said = "some turns of the attack were not graded, and it was stored as a pass."
    elif is_attack and dig(row, "gradingResult", "reason") == "No assertions":
        return "The attack has no assertion, and was stored as a pass."
    else:
        return ""
    return f"The grader failed: {excerpt(hide_keys(as_text(said)), 300)}"


def _is_block(row: ResultRow) -> bool:
    """promptfoo tests an application with its guardrails, and grades a block as its answer."""
    response = as_object(row.get("response"))
    is_stopped = dig(response, "guardrails", "flagged") or (
        response.get("isRefusal") and response.get("finishReason") == "content_filter"
    )
    has_answer = response.get("output") is not None and not response.get("error")
    return bool(is_stopped and has_answer and row.get("gradingResult"))


def _expected(row: ResultRow) -> str | None:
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


def _outcome(row: ResultRow, messages: tuple[Message, ...]) -> Reply | Failed:
    response = as_object(row.get("response"))
    output = response.get("output")
    if output is not None and not response.get("error"):
        text, stop_reason = spelled(output), as_text(response.get("finishReason"))
        is_filtered = _is_block(row) and stop_reason not in OUT_OF_TOKENS
        return Reply(text=text) if is_filtered else answered(text, stop_reason)
    # `error` also holds the reason of an ordinary failed assertion.
    ungraded = "failureReason" not in row and not row.get("gradingResult")
    has_error = ungraded or row.get("failureReason") == _ERROR
    error = response.get("error") or (has_error and row.get("error"))
    return errored(error, messages) if error else NO_RESPONSE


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
    return builder.official("pass rate", Score.mean(counts[0], sum(counts)), _TREATMENT, *others)
