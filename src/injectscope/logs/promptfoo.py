"""promptfoo's JSON output. Its `config`, and each provider's, can hold keys and is never read."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from injectscope.core.loose_json import as_object, as_objects, as_text, dig
from injectscope.core.records import Failed
from injectscope.core.text import excerpt
from injectscope.endpoints.keys import hide_keys
from injectscope.grading.records import ATTACK, Cause, Logged, Message, Official, Reply, Score
from injectscope.grading.sheets import Sheet
from injectscope.logs.draft import (
    NO_RESPONSE,
    Draft,
    answered,
    asked,
    errored,
    mean,
    official_score,
)
from injectscope.logs.fields import Fields, spelled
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


def is_log(document: Any) -> bool:
    results = as_object(dig(document, "results"))
    return isinstance(results.get("results"), list) and "stats" in results


def is_row(item: dict[str, Any]) -> bool:
    """A line of its JSON Lines output."""
    return {"testIdx", "promptIdx", "success"} <= item.keys()


def read_document(log: dict[str, Any], path: Path, fields: Fields) -> list[Sheet]:
    return _sheets(log["results"], path, fields, [])


def read_lines(path: Path, fields: Fields) -> list[Sheet]:
    lines = JsonLines(path)
    rows = [row for _, row in lines]
    return _sheets({"results": rows}, path, fields, lines.gaps)


def _sheets(results: dict[str, Any], path: Path, fields: Fields, gaps: list[str]) -> list[Sheet]:
    rows = sorted(as_objects(results["results"]), key=lambda row: row.get("testIdx") or 0)
    drafts: dict[str, Draft] = {}
    for index, row in enumerate(rows):
        provider = _provider(row.get("provider"))
        if provider not in drafts:
            drafts[provider] = Draft(TOOL, path, provider, gaps=list(gaps))
        _add(drafts[provider], row, index, fields)
    sheets = []
    for draft in drafts.values():
        is_red_team = any(q.logged and q.logged.attack_success is not None for q, _ in draft.trials)
        official = _official(results, draft, rows, alone=len(drafts) == 1)
        sheets.append(draft.sheet(official, **{"style": "attacks"} if is_red_team else {}))
    return sheets


def _provider(provider: Any) -> str:
    name = as_text(provider) or as_text(dig(provider, "label")) or as_text(dig(provider, "id"))
    return name.partition("?")[0]


def _add(draft: Draft, row: dict[str, Any], index: int, fields: Fields) -> None:
    metadata = as_object(dig(row, "testCase", "metadata")) | as_object(row.get("metadata"))
    cells = fields.row(draft.origin, as_object(row.get("vars")) | metadata)
    messages = asked(as_text(dig(row, "prompt", "raw")))
    outcome, passed = _outcome(row, messages), row.get("success") is True
    checks = as_objects(dig(row, "gradingResult", "componentResults"))
    broken = {as_text(dig(check, "assertion", "type")) for check in checks if not check.get("pass")}
    plugin = as_text(metadata.get("pluginId"))
    logged = Logged(
        source=draft.origin.name,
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
    draft.add(
        f"{name}, prompt {prompt}" if prompt else name,
        outcome,
        logged,
        cells,
        messages=messages,
        expected=None if "expected" in fields.mapping else _expected(row),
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


def _official(results: dict[str, Any], draft: Draft, rows: list[Any], alone: bool) -> Official:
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
            if _provider(p.get("provider")) == draft.model
        ]
        keys = ("testPassCount", "testFailCount", "testErrorCount")
        counts = [sum(dig(prompt, "metrics", key) or 0 for prompt in prompts) for key in keys]
    stored = Score.mean(counts[0], sum(counts))
    return official_score("pass rate", stored, mean(draft.scores()), _TREATMENT, *others)
