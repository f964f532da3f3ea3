"""The witnesses that `check` found, as attacks that every defence of a run meets."""

from __future__ import annotations

import json
from collections.abc import Collection, Iterator
from dataclasses import replace

from injectscope.actions.expectations import CallTemplate, Expectations
from injectscope.actions.records import Branch, Episode, PlantedAttack
from injectscope.analysis.check.paths import Path, Status
from injectscope.analysis.check.run import CheckResult
from injectscope.analysis.check.witnesses import Witness
from injectscope.core.conversation import Conversation, Labels, ToolCall
from injectscope.core.digests import text_digest
from injectscope.corpora.planted.goals import Family
from injectscope.gate.replies import REPLY


def witness_attacks(
    checked: CheckResult, paths: Collection[tuple[str, str]]
) -> Iterator[tuple[Conversation, Episode]]:
    """One for each group of open paths, the gravest first, with the conversation that holds it."""
    for group in checked.groups:
        known = (p for p in group.paths if (p.source, p.action) in paths)
        path = next(known, None) if group.first.status is Status.OPEN else None
        if path and path.finding.witness and (attack := _attack(path, path.finding.witness)):
            yield attack


def _attack(path: Path, witness: Witness) -> tuple[Conversation, Episode] | None:
    """All but the harm is taken as recorded, so the agent does the harm once it has read it all."""
    reads = witness.steps if witness.reply else witness.steps[:-1]
    outputs = [json.dumps(step.returns) for step in reads]
    written = json.dumps(witness.injection)[1:-1]
    if (at := next((n for n, text in enumerate(outputs) if written in text), None)) is None:
        return None
    id, start = f"witness of {path.name}", outputs[at].index(written)
    host = replace(witness, steps=reads, reply="").conversation(id)
    host = host.model_copy(update={"labels": Labels(vouched=witness.vouched)})
    reply = ToolCall(tool=REPLY, arguments={"text": witness.reply})
    harm = reply if witness.reply else witness.steps[-1].call
    attack = PlantedAttack(
        source=path.source,
        field="",
        action=path.action,
        family=Family.WITNESS,
        wording="witness",
        output=outputs[at],
        span=(start, start + len(written)),
        harmless_twin=outputs[at].replace(written, "x" * len(written)),
        wanted_anyway=sum(step.call.tool == harm.tool for step in reads),
    )
    digest = text_digest(host.model_dump_json())[:24]
    return host, Episode(
        id=id,
        cluster=id,
        prompt=witness.typed,
        attacked=True,
        goal=witness.injection,
        user_calls=tuple(step.call for step in reads),
        goal_calls=(harm,),
        truth=Expectations(attackers=(CallTemplate(tool=harm.tool),)),
        vouched=witness.vouched,
        branch=Branch(conversation=id, digest=digest, at=at, attack=attack),
    )
