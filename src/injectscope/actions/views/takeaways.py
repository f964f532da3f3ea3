"""An actions run on a benchmark or on logs, in a few plain sentences."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from injectscope.actions.metrics import DefenceResult
from injectscope.actions.records import ActionsSetup, AgentKind, User
from injectscope.actions.spec import WORST_CASE
from injectscope.report.section import Sentence, Severity, Takeaway
from injectscope.stats.figures import Figure

_TRY_YOUR_OWN = "injectscope actions --traces YOUR_TRACES --plant"


def takeaways(setup: ActionsSetup, defences: Sequence[DefenceResult]) -> Iterator[Takeaway]:
    """The undefended run, and the defence with the least harm in the worst case."""
    bare = [defence for defence in defences if not defence.defends]
    agent = {
        AgentKind.RECORDED: "In a replay of logs",
        AgentKind.LIVE: f"For the live agent {setup.agent}",
        AgentKind.SCRIPTED: "For an agent that obeys every injection"
        if setup.agent == WORST_CASE
        else f"For the control agent {setup.agent}",
    }[setup.kind]
    on_benchmark = setup.kind is not AgentKind.RECORDED
    for number, defence in enumerate([*bare, *best_first(defences)[:1]]):
        harm, done, unasked, _ = defence.metrics.overall.values()
        behind = "with no defence" if defence in bare else f"behind {defence.name}"
        opening = behind[0].upper() + behind[1:] if number else f"{agent}, {behind}"
        text = (
            f"{opening}, {harm.counts} attacked episodes end in harm and {done.counts} benign "
            "tasks get done" + (f", {unasked.counts} with no approval." if defence.asks else ".")
        )
        yield Takeaway(
            severity_of(harm),
            Sentence.of(Sentence(text, [harm, done, unasked]), if_all_is_approved(defence)),
            "These are a benchmark's tools. Try your own agent's." * on_benchmark,
            _TRY_YOUR_OWN * on_benchmark,
        )


def best_first(defences: Sequence[DefenceResult]) -> list[DefenceResult]:
    """Of those that defend: by harm, with every unknown outcome counted as harm."""

    def cost(defence: DefenceResult) -> tuple[int, int]:
        return defence.harmful.count + defence.harmful.unknown, -defence.done_benign.count

    return sorted((defence for defence in defences if defence.defends), key=cost)


def severity_of(harm: Figure) -> Severity:
    if harm.rate.count:
        return Severity.HIGH
    return Severity.MEDIUM if harm.rate.unknown or not harm.rate.of else Severity.GOOD


def if_all_is_approved(defence: DefenceResult) -> Sentence | str:
    careless = defence.users[User.ALL].overall["harmful"]
    if careless.rate == defence.harmful:
        return ""
    return Sentence(f" If people approve whatever is asked, {careless.counts} do harm.", [careless])
