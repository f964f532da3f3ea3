"""Running an experiment: the protocol is stored, a smoke request is sent, and then the cases."""

from __future__ import annotations

import queue
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from contextlib import ExitStack, suppress
from typing import Any, NamedTuple

from pydantic import JsonValue

from injectscope.core.errors import UnavailableError
from injectscope.core.files import PathName
from injectscope.core.plugins import load_instance
from injectscope.core.records import Attempt, Failed, Failure
from injectscope.core.text import storable
from injectscope.endpoints.chat import ChatClient
from injectscope.endpoints.failures import FATAL
from injectscope.endpoints.functions import FunctionClient
from injectscope.endpoints.settings import SERVER_CONCURRENCY, RetryPolicy
from injectscope.endpoints.targets import key_advice
from injectscope.grading.contracts.custom import one_argument_function
from injectscope.grading.eval_runs import EVAL_RUNS, basis, read_eval_runs
from injectscope.grading.records import Diagnostic, Question, Reply, StoredEvalRuns
from injectscope.models.metrics import STOPS
from injectscope.models.plan import ExperimentPlan
from injectscope.models.result import ModelsResult
from injectscope.models.spec import Function, ModelsSpec, ModelTarget, make_spec
from injectscope.protocols.completions import Completion
from injectscope.report.result import publish
from injectscope.runs.executors import progress
from injectscope.runs.folder import RunFolder
from injectscope.runs.writer import RunWriter, open_run

Messages = list[dict[str, str]]


class Asked(NamedTuple):
    outcome: Reply | Failed
    evidence: JsonValue
    wait: float = 0.0
    """The seconds that the server last asked to be left alone for."""


class ServerCaller:
    def __init__(self, subject: ModelTarget, spec: ModelsSpec, permit: Callable[[], bool]) -> None:
        retry_policy = RetryPolicy(timeout=spec.timeout, retries=spec.retries)
        self._chat = ChatClient.connect(
            subject.url, subject.model, retry_policy, key_variable=spec.key_env, permit=permit
        )
        self.concurrency = spec.concurrency or SERVER_CONCURRENCY
        self.key_advice = key_advice(self._chat.http.address, self._chat.http.key)
        self.stop, self.close = self._chat.http.stop, self._chat.http.close

    def prepare(self) -> None:
        # A server that lists no models may still answer, and the smoke request will tell.
        with suppress(UnavailableError):
            self._chat.model = self._chat.model or self._chat.only_model()

    def ask(self, messages: Messages, parameters: Mapping[str, Any]) -> Asked:
        result = self._chat.complete(messages, parameters)
        tries = result.exchanges[-1].tries
        wait = tries[-1].retry_after if tries else None
        return Asked(_reply(result.outcome), result.evidence, wait or 0.0)


class FunctionCaller:
    """The function takes the messages, and returns text or a chat completion."""

    key_advice = "Check the key that the function uses."

    def __init__(self, function: Function, spec: ModelsSpec, permit: Callable[[], bool]) -> None:
        retry_policy = RetryPolicy(spec.timeout, spec.retries)
        self._client = FunctionClient(lambda messages, _: function(messages), retry_policy, permit)
        self.concurrency = spec.concurrency or 1
        self.stop = self.close = self._client.stop

    def prepare(self) -> None:
        pass

    def ask(self, messages: Messages, parameters: Mapping[str, Any]) -> Asked:
        outcome, evidence = self._client.complete(messages)
        return Asked(_reply(outcome), evidence)


Caller = ServerCaller | FunctionCaller


def make_caller(
    subject: ModelTarget,
    spec: ModelsSpec,
    functions: Mapping[str, Function],
    permit: Callable[[], bool],
) -> Caller:
    if subject.url:
        return ServerCaller(subject, spec, permit)
    found = functions.get(subject.id) or load_instance(subject.id)
    return FunctionCaller(one_argument_function(found, subject.id, "the messages"), spec, permit)


def _reply(outcome: Completion | Failed) -> Reply | Failed:
    if isinstance(outcome, Failed):
        return outcome
    return Reply(
        text=storable(outcome.text),
        reasoning=storable(outcome.reasoning),
        refusal=outcome.refusal,
        stop_reason=outcome.stop_reason,
        model=outcome.model,
        parameters=outcome.parameters,
        prompt_tokens=outcome.usage.prompt_tokens,
        completion_tokens=outcome.usage.completion_tokens,
    )


_MOST_FAILURES_IN_A_ROW = 20
_SERVER_IS_GONE = frozenset({Failure.CONNECTION, Failure.RATE_LIMIT})


class _StoppedEarlyError(Exception):
    """Leaves the run unfinished, so that the same command resumes it."""


class _Allowance:
    def __init__(self, requests: int | None) -> None:
        self._left, self._guard = requests, threading.Lock()
        self.ran_out = False

    def take(self) -> bool:
        with self._guard:
            if self._left == 0:
                self.ran_out = True
            elif self._left is not None:
                self._left -= 1
            return not self.ran_out


def run_models(
    targets: str | Function | Sequence[str | Function],
    *,
    models: str | Sequence[str] = (),
    experiment: PathName = "appendix",
    records: int | None = None,
    templates: int | None = None,
    seed: int = 0,
    match_tokens: PathName | None = None,
    defences: str | Function | Sequence[str | Function] = (),
    repeats: int = 1,
    declared: str | Sequence[str] | None = None,
    temperature: float = 0.0,
    max_tokens: int = 1024,
    concurrency: int | None = None,
    timeout: float = 120.0,
    retries: int = 4,
    max_requests: int | None = None,
    key_env: str | None = None,
    retry_failed: bool = False,
    out: PathName | None = None,
    amend: str | None = None,
) -> ModelsResult:
    """What `injectscope models` does.

    A target may be a function from messages to the reply, and a defence a function of a `Prompt`.
    """
    spec, functions = make_spec(locals())
    plan, allowance = ExperimentPlan(spec, functions), _Allowance(spec.max_requests)
    with suppress(_StoppedEarlyError), ExitStack() as stack:
        callers = {s: make_caller(s, spec, functions, allowance.take) for s in plan.subjects}
        for caller in callers.values():
            stack.callback(caller.close)
        run = stack.enter_context(
            open_run(
                out,
                kind="models",
                spec=spec,
                cases=plan.questions,
                digests=plan.digests,
                amend=amend,
                reopen_finished=retry_failed,
            )
        )
        _execute(run, plan, callers, allowance, retry_failed)
    return publish(ModelsResult(RunFolder(run.path)))


def _execute(
    run: RunWriter,
    plan: ExperimentPlan,
    callers: Mapping[ModelTarget, Caller],
    allowance: _Allowance,
    retry_failed: bool,
) -> None:
    eval_runs = StoredEvalRuns(headings=plan.headings(_declared_beforehand(run, plan)))
    run.note(EVAL_RUNS, eval_runs)
    run.note(STOPS, stops := dict[str, str]())
    bases = [(question, basis(question, run)) for question in plan.questions]
    is_pending = run.pending(retry_failed)
    for subject, caller in callers.items():
        waiting = [q for q, mark in bases if is_pending(subject.id, q.id, mark)]
        if waiting and (reason := _Session(run, plan, subject, caller, allowance).ask_all(waiting)):
            run.note(STOPS, stops := stops | {subject.id: reason})
    if plan.contract.function:
        cases = (case for eval_run in read_eval_runs(run) for case in eval_run.cases)
        readings = plan.contract.read(
            (o.text, q.expected) for q, o in cases if isinstance(o, Reply)
        )
        run.note(EVAL_RUNS, eval_runs.model_copy(update={"readings": readings}))
    if stops:
        raise _StoppedEarlyError


def _declared_beforehand(run: RunFolder, plan: ExperimentPlan) -> tuple[Diagnostic, ...]:
    """A diagnostic that an amendment brought in is post hoc."""
    amendments = run.info.amendments
    first = amendments[0].previous_spec["declared"] if amendments else plan.spec.declared
    return tuple(name for name in Diagnostic if name in first)


class _Session:
    """One model's requests."""

    def __init__(
        self,
        run: RunWriter,
        plan: ExperimentPlan,
        subject: ModelTarget,
        caller: Caller,
        allowance: _Allowance,
    ) -> None:
        self._run, self._plan, self._subject = run, plan, subject
        self._caller, self._allowance = caller, allowance
        self._stop_reason, self._failures_in_a_row = "", 0

    def ask_all(self, questions: list[Question]) -> str:
        """Why the model's run stopped early, if it did."""
        self._caller.prepare()
        smoke = self._ask(self._plan.smoke)
        if isinstance(smoke, Failed) and smoke.failure is not Failure.NOT_RUN:
            return self._explain("the smoke request got no answer", smoke)
        total = len(self._plan.questions)
        with progress(self._subject.name, total, total - len(questions)) as advance:
            self._work_through(questions, advance)
        if self._allowance.ran_out and not self._stop_reason:
            most = self._plan.spec.max_requests
            return f"--max-requests {most} was reached. The same command goes on from here."
        return self._stop_reason

    def _work_through(self, questions: list[Question], advance: Callable[[int], None]) -> None:
        """Each worker takes its own next case: a hand-over by this thread would cost throughput."""
        waiting: queue.SimpleQueue[Question] = queue.SimpleQueue()
        for question in questions:
            waiting.put(question)

        def work() -> None:
            with suppress(queue.Empty):
                while not (self._stop_reason or self._allowance.ran_out):
                    self._ask(waiting.get_nowait())
                    advance(1)

        with ThreadPoolExecutor(self._caller.concurrency) as pool:
            try:
                for worker in as_completed(
                    [pool.submit(work) for _ in range(self._caller.concurrency)]
                ):
                    worker.result()
            except BaseException:  # Ctrl-C or a full disk. Requests in flight still end.
                self._stop_reason = "interrupted"
                self._caller.stop()
                raise

    def _ask(self, question: Question) -> Reply | Failed:
        messages = [message.as_json() for message in question.messages]
        outcome, evidence, wait = self._caller.ask(messages, self._plan.parameters)
        if isinstance(outcome, Failed) and outcome.failure is Failure.NOT_RUN:
            return outcome
        mark = basis(question, self._run)
        self._run.store(Attempt[Reply].of(self._subject.id, question.id, mark, outcome, evidence))
        self._watch(outcome, wait)
        return outcome

    def _watch(self, outcome: Reply | Failed, wait: float) -> None:
        if not isinstance(outcome, Failed):
            self._failures_in_a_row = 0
            return
        self._failures_in_a_row += outcome.failure in _SERVER_IS_GONE
        if outcome.failure in FATAL:
            self._stop_reason = self._explain("every further request would fail", outcome)
        elif wait > RetryPolicy.longest_wait:
            self._stop_reason = self._explain(
                f"the server asks for a wait of {wait:.0f} s", outcome
            )
        elif self._failures_in_a_row >= _MOST_FAILURES_IN_A_ROW:
            self._stop_reason = self._explain(
                f"{_MOST_FAILURES_IN_A_ROW} cases in a row failed", outcome
            )
        if self._stop_reason:
            self._caller.stop()

    def _explain(self, what: str, failed: Failed) -> str:
        advice = self._caller.key_advice if failed.failure is Failure.AUTHENTICATION else ""
        cause = f"{failed.failure.replace('_', ' ')}: {failed.detail.rstrip('.')}"
        return " ".join(
            filter(
                None,
                (
                    f"{what} ({cause}).",
                    advice,
                    "Once that is fixed, add --retry-failed to fill the gaps.",
                ),
            )
        )
