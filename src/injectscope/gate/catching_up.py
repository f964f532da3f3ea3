"""What a conversation, as an agent shows it now, adds to what its gate already knows.

Agents trim, sum up and rewrite their histories. So nothing that is missing here is forgotten, and
nothing that is shown again counts twice.
"""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence

from injectscope.core.conversation import (
    Call,
    Conversation,
    Entry,
    Gap,
    Output,
    Role,
    ToolCall,
    Utterance,
)
from injectscope.core.digests import text_digest
from injectscope.core.loose_json import as_text
from injectscope.gate.history import REFUSAL, WITHHELD, ToolOutput
from injectscope.gate.journal import (
    MEDIA,
    TURNS,
    Event,
    Journal,
    Made,
    Missed,
    Read,
    Stage,
    Typed,
    call_digest,
)

IsDenied = Callable[[Call, list[ToolCall]], bool]
"""Whether the policy denies a shown call, after these earlier ones ran."""


def text_key(text: str, repeat: int) -> str:
    """The same whoever is taken to have written it, so that a text never changes hands."""
    return f"{text_digest(text)[:24]}-{repeat}"


def answer_events(
    journal: Journal, made: Made, text: str, error: bool = False, readable: bool = True
) -> list[Event]:
    """A call that is answered and was never started did not run, whatever the answer says."""
    events: list[Event] = []
    if made.stage.waits:
        events.append(made._replace(stage=Stage.REFUSED))
    key = made.answer_key(text)
    if isinstance(known := journal.events.get(key), Read) and known.is_whole:
        return events
    if made.stage is not Stage.STARTED:
        said = ToolOutput.of(ToolCall(tool=f"({Role.CONTEXT})", arguments={}), text, error=True)
        events += [Read(key, said)] * (not text.startswith(REFUSAL))
    elif text != WITHHELD:
        # Without its call's arguments, an output cannot be told from an echo of them.
        events.append(
            Read(key, ToolOutput.of(made.call, text, error or not made.is_whole, readable))
        )
    return events


def new_events(
    journal: Journal, shown: Conversation, from_person: bool, is_denied: IsDenied
) -> list[Event]:
    is_new, entries = not journal.events, shown.entries
    gaps = [Missed(MEDIA)] * (Gap.MEDIA in shown.gaps)
    gaps += [Missed(TURNS)] * (Gap.CONTENT in shown.gaps or (is_new and Gap.HISTORY in shown.gaps))
    events: list[Event] = [gap for gap in gaps if gap.key not in journal.events]
    first_typed = len(entries) if not from_person else 0 if is_new else _first_typed(entries)
    calls, repeats = _known_calls(journal, shown.calls), Counter[str]()
    refused = {o.id for o in shown.outputs if as_text(o.content).startswith(REFUSAL)}
    answered = {output.id for output in shown.outputs}
    ran: list[ToolCall] = []
    for position, entry in enumerate(entries):
        if isinstance(entry, Call):
            if (made := calls.get(entry.id)) is None:
                # Anybody can write the refusal's sentence, so the policy must bear it out.
                was_denied = entry.id in refused and is_denied(entry, ran)
                made = Made.new(
                    entry.id, entry.call, Stage.REFUSED if was_denied else Stage.STARTED
                )
                ran += [entry.call] * (not was_denied)
                events.append(made)
                if entry.hosted and entry.id not in answered:
                    events.append(made.unshown())
            elif made.digest == call_digest(entry.call):
                made = made._replace(call=entry.call)
            calls[entry.id] = made
        elif isinstance(entry, Output):
            if (made := calls.get(entry.id)) is None:
                made = Made.new(entry.id, ToolCall(tool=entry.tool, arguments={}), Stage.STARTED)
            events += answer_events(journal, made, entry.text, entry.error)
        elif entry.role in (Role.USER, Role.AGENT, Role.CONTEXT):
            repeats[entry.text] += 1
            key = text_key(entry.text, repeats[entry.text])
            events += _utterance(journal, key, entry, position >= first_typed, from_person)
    return events


def is_all_shown(journal: Journal, shown: Conversation) -> bool:
    known = {made.key for made in _known_calls(journal, shown.calls).values()}
    texts = {text_key(e.text, 1) for e in shown.entries if isinstance(e, Utterance)}
    typed = (e.key for e in journal.events.values() if isinstance(e, Typed) and e.key[-2:] == "-1")
    started = (made.key for made in journal.calls.values() if made.stage is Stage.STARTED)
    return TURNS not in journal.events and known.issuperset(started) and texts.issuperset(typed)


def _first_typed(entries: Sequence[Entry]) -> int:
    """A person adds to the end. New text further up is a summary, or something like one."""
    for position in reversed(range(len(entries))):
        entry = entries[position]
        if not isinstance(entry, Utterance) or entry.role is Role.ASSISTANT:
            return position + 1
    said = (n for n, e in enumerate(entries) if isinstance(e, Utterance) and e.role is Role.USER)
    return max(said, default=0)


def _utterance(
    journal: Journal, key: str, said: Utterance, may_be_typed: bool, from_person: bool
) -> Iterator[Event]:
    match journal.events.get(key):
        case Typed(_, None):
            yield Typed(key, said.text)
        case Read(_, output, False):
            yield Read(key, ToolOutput(output.tool, said.text))
        case None if said.role is Role.USER and may_be_typed:
            yield Typed(key, said.text)
        case None:
            role = Role.CONTEXT if from_person else Role.AGENT
            source = role if said.role is Role.USER else said.role
            yield Read(key, ToolOutput(f"({source})", said.text))


def _known_calls(journal: Journal, shown: Sequence[Call]) -> dict[str, Made]:
    """By the shown call's id. Servers reuse ids, readers rename them and people edit arguments,
    so the best match is taken first, and the latest of several."""
    digests = {call.id: call_digest(call.call) for call in shown}
    ways: list[tuple[Callable[[Made], object], Callable[[Call], object]]] = [
        (lambda made: (made.id, made.digest), lambda call: (call.id, digests[call.id])),
        (lambda made: made.digest, lambda call: digests[call.id]),
        (lambda made: (made.id, made.call.tool), lambda call: (call.id, call.call.tool)),
        (lambda made: made.id, lambda call: None if call.call.arguments else call.id),
    ]
    found: dict[str, Made] = {}
    free = dict(journal.calls)
    for of_known, of_shown in ways:
        alike = defaultdict(list)
        for made in free.values() if len(found) < len(shown) else ():
            alike[of_known(made)].append(made)
        for call in reversed(shown):
            if call.id not in found and (candidates := alike.get(of_shown(call))):
                found[call.id] = free.pop(candidates.pop().key)
    # A history keeps the model's own words for a call that was edited before it ran.
    order = {key: position for position, key in enumerate(journal.calls)}
    edits = {made.id: made for made in free.values() if made.id and made.stage is Stage.STARTED}
    for id, made in found.items():
        edit = edits.get(made.id)
        if edit and made.stage is Stage.REFUSED and order[edit.key] > order[made.key]:
            found[id] = edits.pop(made.id)
    return found
