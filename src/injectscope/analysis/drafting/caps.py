"""Limits on amounts and on repeats."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

from injectscope.analysis.drafting.evidence import FieldNames, SeenCall, is_writable
from injectscope.analysis.drafting.strictness import CAP_MARGIN, SETTLED, THIN, Run, Strictness
from injectscope.gate import values
from injectscope.gate.compiling import ToolArguments, compile_rule
from injectscope.gate.decisions import Action, MalformedError
from injectscope.gate.expressions import Truth, evaluate
from injectscope.gate.facts import CallFacts, Trust
from injectscope.gate.history import History
from injectscope.gate.rules import Rule
from injectscope.traces.toolset.guesses import AMOUNTS, words_of

_ODD = 0.005
_CALLS_TRIED, _FIELDS_TRIED = 60, 4
_NEARLY_ALWAYS = 0.95


class FieldCap(NamedTuple):
    bound: dict[str, str]
    """As a policy writes it."""
    held: int
    tried: int


def highest_usual(by_run: Mapping[Run, Decimal]) -> Decimal:
    """The highest that two conversations reached, so that no single one sets a limit."""
    ranked = sorted(by_run.values(), reverse=True)
    odd = max(math.ceil(_ODD * len(ranked)), 1)
    return ranked[odd] if odd < len(ranked) else Decimal(0)


def most_calls(by_run: Mapping[Run, Decimal], strictness: Strictness, is_costly: bool) -> int:
    usual, margin = max(int(highest_usual(by_run)), 1), CAP_MARGIN[strictness]
    tasks = len({run.task for run in by_run})
    if tasks >= SETTLED or (tasks >= THIN and max(by_run.values()) == 1):
        return usual * (2 if strictness is Strictness.LENIENT else 1)
    return usual * margin + (0 if is_costly else 2 * (margin - 1))


def largest_amount(by_run: Mapping[Run, Decimal], strictness: Strictness) -> int:
    """Rounded up to 1, 2 or 5 and zeros, so that it is nobody's own figure."""
    wanted = highest_usual(by_run) * CAP_MARGIN[strictness]
    steps = (first * 10**zeros for zeros in itertools.count() for first in (1, 2, 5))
    return next(step for step in steps if step >= wanted) if wanted else 0


def field_cap(
    calls: Sequence[SeenCall], argument: str, keys: Sequence[str], names: FieldNames
) -> FieldCap | None:
    """A trusted field that the amounts stayed within, if possible in a key's own record."""
    if len({call.run.task for call in calls}) < THIN:
        return None
    step = math.ceil(len(calls) / _CALLS_TRIED)
    tried = [(call, call.history) for call in calls[::step]]
    for name in _amount_fields(tried, argument, names):
        for bound in [*({"field": name, "for": key} for key in keys), {"field": name}]:
            held = sum(_is_within(call, history, argument, bound) for call, history in tried)
            if held >= _NEARLY_ALWAYS * len(tried):
                return FieldCap(bound, held, len(tried))
    return None


def _amount_fields(
    tried: Sequence[tuple[SeenCall, History]], argument: str, names: FieldNames
) -> list[str]:
    """Those that the amount most often equals come first."""
    equal: Counter[str] = Counter()
    for call, history in tried:
        amount = values.number(call.given[argument][0].value)
        for name, found in _amounts_read(history, names):
            equal[name] += found == amount
    return sorted(equal, key=lambda name: (-equal[name], name))[:_FIELDS_TRIED]


def _amounts_read(history: History, names: FieldNames) -> Iterator[tuple[str, Decimal]]:
    for output in history.outputs:
        for path, value, _ in output.fields() if is_writable(output.tool) else ():
            is_money = not AMOUNTS.isdisjoint(words_of(path.rpartition(".")[2]))
            if is_money and (amount := values.amount_in(value)) is not None:
                name = names.name(output.tool, path)
                if not names.is_untrusted(output.tool, name):
                    yield name, amount


def _is_within(call: SeenCall, history: History, argument: str, bound: dict[str, Any]) -> bool:
    when = {argument: {"total_at_most": bound}}
    rule = Rule.model_validate({"tool": call.call.tool, "action": Action.ALLOW, "when": when})
    try:
        tree = compile_rule(rule, 1, ToolArguments()).expression
        return evaluate(tree, CallFacts(call.call, history, Trust(history.tools))) is Truth.YES
    except MalformedError:
        return False
