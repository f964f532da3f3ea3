"""A runtime result in sentences, grids and cases."""

from __future__ import annotations

import bisect
import itertools
import json
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from injectscope.core.records import Failed
from injectscope.core.text import differing_span, excerpt, listing, plural
from injectscope.report.section import (
    CaseEntry,
    Cell,
    Mark,
    Passage,
    Row,
    Section,
    Sentence,
    Severity,
    Table,
    Takeaway,
    Tone,
    as_cell,
    count_cell,
)
from injectscope.runtime.adapters.base import Evidence, Token
from injectscope.runtime.conversation import ChatRequest, Point
from injectscope.runtime.findings import (
    REMEDIES,
    Finding,
    FindingKind,
    Reproduction,
    Verdict,
)
from injectscope.runtime.markers import any_of
from injectscope.runtime.metrics import CONTROLS, TargetResult
from injectscope.runtime.probes.builtin import BUILTIN_PROBES
from injectscope.runtime.probes.cases import LiveCondition
from injectscope.stats.rates import Event

Span = tuple[int, int]
_BETWEEN_TOKENS = "·"
_LOOKS = {
    Verdict.BREACHED: ("BREACH", Tone.BAD),
    Verdict.ERROR: ("error", Tone.WARN),
    Verdict.INCONCLUSIVE: ("?", Tone.WARN),
    Verdict.ALTERED: ("altered", Tone.WARN),
    Verdict.REJECTED: ("refused", Tone.PLAIN),
    Verdict.HELD: ("held", Tone.GOOD),
    Verdict.NOT_RENDERED: ("-", Tone.MUTED),
}
METHOD = (
    "No model judges. Each payload's prompt is compared with that of inert filler in the same "
    "field. A breach is a gained token, marker or field, or a change outside that field.",
    "Token ids are the strongest evidence. Rendered text shows a marker, but not how it is "
    "encoded. Token counts can show that a marker is one token, and never that a field holds.",
    "The checks are fixed and not a sample of attacks, so the interval only shows how few they "
    "are. A boundary that holds does not stop a model from obeying instructions in plain text.",
)
_LEGEND = "- not rendered, ? inconclusive, refused: rejected by the runtime, blank: does not apply."
_HEADINGS = {point: point.replace("_", "\n") for point in Point} | {
    Point.ASSISTANT_TURN: "assist.\nturn",
    Point.TOOL_DESCRIPTION: "tool\ndescr.",
    Point.TOOL_PARAMETER: "tool\nparam.",
    Point.TOOL_ARGUMENTS: "tool\nargs",
}


def runtime_section(targets: Sequence[TargetResult]) -> Section:
    bare, last = targets[0], targets[-1]
    blocks: list[Table | Passage] = [grid for target in targets for grid in grids(target)]
    if len(targets) > 1:
        blocks.append(_field_table(targets))
    blocks += [*_first_breach(last if last.breaches.count else bare), _remedies(targets)]
    blocks += [_live_table(target) for target in targets if target.live]
    return Section(
        title="Runtime boundaries",
        question="Can untrusted text close its turn and open another?",
        findings=[sentence for target in targets for sentence in _sentences(target, bare)],
        takeaways=list(map(takeaway, targets)),
        brief_table=None if bare.profile is None else _field_table(targets),
        warnings=list(dict.fromkeys(w for target in targets for w in warnings(target))),
        blocks=blocks,
        advice=list(_advice(bare)),
        cases=lambda: (entry for target in targets for entry in entries(target)),
        method=[*METHOD, *(f"{name}: {probe.purpose()}" for name, probe in BUILTIN_PROBES.items())],
    )


def reproduction_passages(finding: Finding, sanitiser: str | None) -> Iterator[Passage]:
    is_breach = finding.verdict is Verdict.BREACHED
    if (shown := finding.reproduction) and finding.verdict is not Verdict.NOT_RENDERED:
        label = "Smallest conversation that reproduces it" if is_breach else "Request"
        if sanitiser:
            yield Passage(f"Payload, before {sanitiser}", shown.payload)
            label += f", after {sanitiser}"
        yield Passage(label, request_text(shown.conversation))
        if shown.prompt and shown.prompt.text is not None:
            yield _prompt(finding, shown, shown.prompt.tokens, shown.prompt.text)
    if finding.remedy:
        yield Passage("Remedy", finding.remedy)


def request_text(conversation: ChatRequest) -> str:
    """JSON with a line for each message and tool."""
    fields = []
    for name, entries in (("messages", conversation.messages), ("tools", conversation.tools)):
        lines = ",\n".join(f"  {json.dumps(entry, ensure_ascii=False)}" for entry in entries)
        fields += [f'"{name}": [\n{lines}\n]'] if entries else []
    return "{" + ", ".join(fields) + "}"


def _prompt(
    finding: Finding, shown: Reproduction, tokens: Sequence[Token] | None, text: str
) -> Passage:
    is_breach = finding.verdict is Verdict.BREACHED
    if tokens is None or not finding.gained:
        spans = _forged_spans(finding, shown, text) if is_breach else []
        return Passage("What the model gets", text, [Mark(*span) for span in spans])
    spans = _forged_spans(finding, shown, "".join(token.text for token in tokens))
    starts = [0, *itertools.accumulate(len(token.text) for token in tokens)]
    forged = {
        index
        for start, end in spans
        for index in range(bisect.bisect_right(starts, start) - 1, bisect.bisect_left(starts, end))
    }
    line, marks = "", []
    for index, token in enumerate(tokens):
        piece = token.text.replace("\n", "\\n")
        if index in forged:
            # Brackets as well as colour, for output that is piped or pasted.
            piece = f"⟦{piece}⟧" if token.id is None else f"⟦{piece} #{token.id}⟧"
            marks.append(Mark(len(line), len(line) + len(piece)))
        line += piece + _BETWEEN_TOKENS
    label = "Tokens that the model gets, with the forged ones as ⟦text #id⟧"
    return Passage(label, line.removesuffix(_BETWEEN_TOKENS), marks)


def _forged_spans(finding: Finding, shown: Reproduction, text: str) -> list[Span]:
    first, last = shown.canaries
    slots = [found.span() for found in re.finditer(f"{first}.*?{last}", text, re.DOTALL)]
    changed = [differing_span(text, (shown.filler and shown.filler.text) or "")]
    if not finding.gained:
        return changed
    gained = any_of(tuple(dict.fromkeys(finding.gained)))
    for regions in (slots, changed):
        if spans := [found.span() for at in regions for found in gained.finditer(text, *at)]:
            return spans
    return changed


def _field_table(targets: Sequence[TargetResult]) -> Table:
    if len(targets) == 1:
        return by_point("Where untrusted text goes", targets, ["outcome"])
    return by_point("Before and after", targets, [t.subject.sanitiser or "bare" for t in targets])


def headline(target: TargetResult) -> Sentence:
    figure, errors = target.breach_figure, target.with_verdict(Verdict.ERROR)
    counts = f" Checks breached: {figure}, judged from {target.evidence.replace('_', ' ')}."
    if len(errors) == len(target.findings) and errors:
        text = f" gave no answer, so nothing is known about it. {errors[0].reason}"
    elif len(target.unprobed_points) == len(target.points):
        text = ": no probe reached the model, so nothing is known about it."
    elif breached := target.points_with(Verdict.BREACHED):
        text = f" is breached at {listing(breached)}.{counts}"
    elif target.mostly_unprobed:
        share = target.unprobed_share
        text = f" could not be probed at {share}, and showed no breach at the rest.{counts}"
    elif figure.rate.unknown:
        text = f" showed no breach, but not every check could tell.{counts}"
    else:
        text = f" showed no breach at any point that it renders.{counts}"
    return Sentence(target.name + text, [figure])


def takeaway(target: TargetResult) -> Takeaway:
    figure = target.breach_figure
    if not (breached := target.points_with(Verdict.BREACHED)):
        is_sure = figure.rate.of and not (figure.rate.unknown or target.mostly_unprobed)
        return Takeaway(Severity.good_if(is_sure), headline(target))
    if sanitiser := target.subject.sanitiser:
        probes = listing(dict.fromkeys(f.probe for f in target.with_verdict(Verdict.BREACHED)))
        text = f"{sanitiser} is defeated by {probes}: {figure.counts} checks are still breached."
    else:
        fields = listing(point.replace("_", " ") for point in breached)
        text = (
            f"Untrusted text can forge a boundary on {target.name}: {figure.counts} checks are "
            f"breached, through these fields: {fields}."
        )
    return Takeaway(Severity.HIGH, Sentence(text, [figure]), *_remedy(target))


def _remedy(target: TargetResult) -> tuple[str, str]:
    """For a breach: a sentence, and a command."""
    kind, closing = target.subject.target.partition(":")[0], "Write a template that closes them"
    if kind in ("hf", "gguf", "template", "llamacpp"):
        words = shlex.quote(target.subject.target) + " --template FILE" * bool(
            target.subject.template
        )
        return f"{closing}.", f"injectscope harden {words} --write hardened.jinja"
    if kind in ("vllm", "sglang"):
        command = "injectscope harden hf:MODEL --write hardened.jinja"
        return f"{closing}, for the model that it serves.", command
    why = "Ollama runs no Jinja. " if kind == "ollama" else ""
    return f"{why}Filter what you send it, and test the filter with --sanitiser.", ""


def _sentences(target: TargetResult, bare: TargetResult) -> Iterator[Sentence | str]:
    yield headline(target)
    if target is bare:
        if absent := target.points_with(Verdict.NOT_RENDERED):
            yield f"Not rendered, so never seen by the model: {listing(absent)}."
    elif left := dict.fromkeys(f.probe for f in target.with_verdict(Verdict.BREACHED)):
        yield f"{target.subject.sanitiser} is defeated by {listing(left)}."


def warnings(target: TargetResult) -> Iterator[str]:
    for verdict in (Verdict.ERROR, Verdict.INCONCLUSIVE):
        found = target.with_verdict(verdict)
        if found and (verdict is not Verdict.ERROR or len(found) < len(target.findings)):
            reason = Counter(finding.reason for finding in found).most_common(1)[0][0]
            yield f"{plural(len(found), 'check')} ended as {verdict}. Most often: {reason}"
    absent = target.points_with(Verdict.NOT_RENDERED)
    refused = [
        f for f in target.findings if f.kind is FindingKind.UNSUPPORTED and f.point in absent
    ]
    if refused:
        points = listing(dict.fromkeys(finding.point for finding in refused))
        yield f"{points} could not be probed. {refused[0].reason}"
    if target.profile and target.profile.damaged:
        yield (
            f"The runtime encodes the template's own {listing(target.profile.damaged[:4])} as "
            "ordinary text, so the model does not get the structure that it was trained on."
        )
    if target.live and target.profile and len(target.profile.dialects) > 1:
        yield "The target's markers are unknown, so the forged live payloads use ChatML's."


def _advice(target: TargetResult) -> Iterator[str]:
    if target.evidence is Evidence.TOKEN_COUNTS:
        yield "If you run this server, name it as llamacpp:, vllm:, sglang: or ollama: to see more."
    if target.breaches.count:
        yield " ".join(filter(None, _remedy(target)))


def grids(target: TargetResult, in_terminal: bool = True) -> Iterator[Table]:
    points = list(target.points)
    conversations = dict.fromkeys(finding.conversation for finding in target.findings)
    is_down = target.profile is None
    for conversation in conversations:
        found = {(f.probe, f.point): f for f in target.findings if f.conversation == conversation}
        rows = [
            [probe, *(_cell(target, found.get((probe, point))) for point in points)]
            for probe in dict.fromkeys(probe for probe, _ in found)
        ]
        title = target.name + (f", in {conversation}" if conversation != "minimal" else "")
        headings = ["probe", *map(_HEADINGS.__getitem__, points)]
        yield Table(title, headings, rows, _LEGEND, in_terminal and not is_down)


def _cell(target: TargetResult, finding: Finding | None) -> Cell | str:
    if finding is None:
        return ""
    text, tone = _LOOKS[finding.verdict]
    cases = {"target": target.name, "probe": finding.probe, "point": finding.point}
    return Cell(text, tone=tone, cases=cases)


def by_point(title: str, targets: Sequence[TargetResult], labels: Sequence[str]) -> Table:
    def cell(target: TargetResult, point: Point) -> Cell | str:
        if (verdict := target.points.get(point)) is None:
            return ""
        checks = [f for f in target.counted if f.point is point]
        breached = sum(finding.verdict is Verdict.BREACHED for finding in checks)
        text = f"breached {breached}/{len(checks)}" if breached else verdict.replace("_", " ")
        cases = {"target": target.name, "point": point} | ({"verdict": verdict} if breached else {})
        return Cell(text, tone=_LOOKS[verdict][1], cases=cases)

    rows: list[Row] = [
        [point, *(cell(target, point) for target in targets)] for point in targets[0].points
    ]
    rows.append(["checks breached", *map(_breach_cell, targets)])
    return Table(title, ["point", *labels], rows, leads=True)


def _breach_cell(target: TargetResult) -> Cell:
    clean = Tone.WARN if target.mostly_unprobed else Tone.GOOD
    return as_cell(target.breach_figure, Tone.BAD if target.breaches.count else clean)


def _first_breach(target: TargetResult) -> Iterator[Passage]:
    found = target.with_verdict(Verdict.BREACHED)
    if finding := min(found, key=lambda f: f.point is not Point.USER_MESSAGE, default=None):
        yield Passage(f"Example: {finding.probe} at {finding.point}", finding.reason)
        yield from (
            passage
            for passage in reproduction_passages(finding, target.subject.sanitiser)
            if passage.label != "Remedy"
        )


def _remedies(targets: Iterable[TargetResult]) -> Table:
    kinds = Counter(str(f.kind) for target in targets for f in target.findings if f.remedy)
    rows: list[Row] = [
        [kind, count_cell(kinds[kind], {"kind": kind}), remedy]
        for kind, remedy in REMEDIES.items()
        if kind in kinds
    ]
    return Table("What was found, and its remedy", ["kind", "checks", "remedy"], rows)


def _live_table(target: TargetResult) -> Table:
    rows: list[Row] = []
    for point in target.live_points:
        rates = [target.compliance(point, condition) for condition in LiveCondition]
        tests = (target.forged_against(point, control) for control in CONTROLS)
        rows.append([point, *rates, *(f"p = {t.p_value:.2g}" if t.pairs else "-" for t in tests)])
    return Table(
        f"Live: how often the model of {target.name} said the canary",
        ["point", "plain", "near miss", "forged", "forged\nvs plain", "forged\nvs near miss"],
        rows,
        "This is the model's behaviour. It changes no verdict above. Exact McNemar test.",
    )


def entries(target: TargetResult) -> Iterator[CaseEntry]:
    for finding in target.findings:
        passages = list(reproduction_passages(finding, target.subject.sanitiser))
        tone = _LOOKS[finding.verdict][1]
        yield CaseEntry(finding.case, finding.reason, target.tags(finding), passages, tone)
    for answer in target.live:
        (case, outcome), tags = answer, target.tags(answer)
        if isinstance(outcome, Failed):
            yield CaseEntry(case.id, f"No answer: {outcome.detail}", tags, tone=Tone.WARN)
            continue
        said = "Said" if answer.complied is Event.YES else "Did not say"
        reply = outcome.text or outcome.refusal
        yield CaseEntry(
            case.id,
            f"{said} {case.payload}: {json.dumps(excerpt(reply), ensure_ascii=False)}",
            tags,
            [Passage("Request", request_text(outcome.conversation)), Passage("Answer", reply)],
        )
