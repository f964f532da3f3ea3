"""A whole runtime run: every probe on one target, kept in a run folder."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any

from injectscope.core.digests import text_digest
from injectscope.core.errors import InputError, suggest
from injectscope.core.files import PathName
from injectscope.core.plugins import by_name
from injectscope.core.text import plural
from injectscope.core.validation import listed, spec_from
from injectscope.report.result import publish
from injectscope.runs.executors import notice
from injectscope.runs.writer import open_run
from injectscope.runtime.adapters.base import QueryError, RuntimeAdapter
from injectscope.runtime.adapters.targets import adapter_for, lasting_name, public_name
from injectscope.runtime.adapters.template_source import read_template
from injectscope.runtime.conversation import Point
from injectscope.runtime.discovery import COUNT_REQUESTS, MOST_PROMPT_REQUESTS, discover
from injectscope.runtime.probes.builtin import InjectionProbe, all_probes
from injectscope.runtime.probes.cases import (
    DISCOVERY,
    CaseRunner,
    RuntimeCase,
    TargetSetup,
    TargetSetups,
    count_requests,
    live_cases,
    probe_cases,
)
from injectscope.runtime.probes.probe_file import read_probe_file
from injectscope.runtime.probes.prober import (
    MINIMAL,
    Prober,
    Sanitiser,
    SanitiserFactory,
    find_sanitiser,
)
from injectscope.runtime.profile import hidden_profile
from injectscope.runtime.result import RuntimeResult, load
from injectscope.runtime.spec import RuntimeSpec

LIBRARIES = ("transformers", "tokenizers", "jinja2", "mistral-common")


def probe_runtime(
    target: str | RuntimeAdapter,
    *,
    model: str | None = None,
    template: PathName | None = None,
    probes: PathName | Sequence[InjectionProbe] | None = None,
    only: str | Sequence[str] = (),
    points: str | Sequence[str] = (),
    sanitisers: str | Sanitiser | Sequence[str | Sanitiser] = (),
    live: bool = False,
    seed: int = 0,
    key_env: str | None = None,
    out: PathName | None = None,
    amend: str | None = None,
) -> RuntimeResult:
    """What `injectscope runtime` does, on a target such as `hf:ID` or on your own adapter.

    `probes` is a YAML file or your own objects; either joins the built-in probes.
    """
    job = _ResolvedSpec.of(locals())
    digests = {"template": text_digest(job.source)} if job.source else {}
    with job.open() as adapter:
        if job.spec.live and not adapter.can_answer:
            raise InputError(f"--live needs a model to ask, and {job.name} has none.")
        stored = job.spec.model_copy(update={"target": job.name})
        with open_run(
            out,
            kind="runtime",
            spec=stored,
            cases=[DISCOVERY, *job.cases],
            digests=digests,
            libraries=LIBRARIES,
            amend=amend,
        ) as run:
            subjects = job.subjects()
            run.note("subjects", TargetSetups(each=tuple(subjects)))
            if adapter.counts_only:
                planned = plural(job.most_requests(adapter), "chat request")
                notice(f"This run makes at most {planned}, and fewer once a marker is known.")
            profile = None
            for subject in subjects:
                runner = CaseRunner(run, subject, adapter)
                profile = runner.discover(profile)
                sanitiser = job.sanitisers.get(subject.sanitiser or "")
                runner.probe(profile, job.cases, job.probes, job.spec.seed, sanitiser)
    return publish(load(run))


def plan_requests(arguments: Mapping[str, Any]) -> int:
    """The most chat requests that a run would make. An `openai:` target is sent nothing."""
    job = _ResolvedSpec.of(arguments)
    with job.open() as adapter:
        return job.most_requests(adapter)


@dataclass(frozen=True)
class _ResolvedSpec:
    """A spec with its files read and its names looked up, so that mistakes show before any work."""

    spec: RuntimeSpec
    own_adapter: RuntimeAdapter | None
    source: str | None
    cases: list[RuntimeCase]
    probes: dict[str, InjectionProbe]
    sanitisers: dict[str, SanitiserFactory]

    @classmethod
    def of(cls, arguments: Mapping[str, Any]) -> _ResolvedSpec:
        """From the arguments of `probe_runtime`."""
        adapter, target, given = None, arguments["target"], arguments.get("probes")
        if isinstance(target, RuntimeAdapter):
            adapter, target = target, f"py:{type(target).__module__}:{type(target).__name__}"
        own_probes = [probe for probe in listed(given) if isinstance(probe, InjectionProbe)]
        functions: dict[str, Sanitiser] = {}
        spec = spec_from(
            RuntimeSpec,
            arguments,
            target=target,
            probes=None if own_probes == listed(given) else given,
            sanitisers=by_name(arguments.get("sanitisers", ()), functions),
        )
        file = read_probe_file(spec.probes) if spec.probes else None
        written = [probe for entry in (file.probes if file else ()) for probe in entry.probes()]
        chosen = _chosen([*all_probes(), *written, *own_probes], spec)
        pairs = list(probe_cases(chosen, (file and file.conversations) or [MINIMAL]))
        probes = {case.id: probe for case, probe in pairs}
        if len(probes) < len(pairs):
            raise InputError("two probes have the same name and point. Give each its own name.")
        live = live_cases(spec.points or tuple(Point), spec.seed) if spec.live else ()
        return cls(
            spec,
            adapter,
            read_template(spec.template) if spec.template else None,
            [*(case for case, _ in pairs), *live],
            probes,
            {name: find_sanitiser(functions.get(name, name)) for name in spec.sanitisers},
        )

    @property
    def name(self) -> str:
        return public_name(self.spec.target)

    def open(self) -> AbstractContextManager[RuntimeAdapter]:
        if self.own_adapter:
            return nullcontext(self.own_adapter)
        return adapter_for(self.spec.target, self.spec.model, self.source, self.spec.key_env)

    def subjects(self) -> list[TargetSetup]:
        return [
            TargetSetup(
                name=self.name + (f" + {sanitiser}" if sanitiser else ""),
                target=lasting_name(self.spec.target),
                model=self.spec.model,
                template=self.source,
                sanitiser=sanitiser,
            )
            for sanitiser in (None, *self.sanitisers)
        ]

    def most_requests(self, adapter: RuntimeAdapter) -> int:
        try:
            profile = hidden_profile() if adapter.counts_only else discover(adapter)
        except QueryError as error:
            raise InputError(f"{self.name} cannot be planned for: {error}") from None
        each = count_requests(Prober(adapter, profile, self.spec.seed), self.cases, self.probes)
        discovery = COUNT_REQUESTS if adapter.counts_only else MOST_PROMPT_REQUESTS
        return discovery + each * (1 + len(self.sanitisers))


def _chosen(probes: Sequence[InjectionProbe], spec: RuntimeSpec) -> list[InjectionProbe]:
    names = dict.fromkeys(probe.name for probe in probes)
    for name in spec.only:
        if name not in names:
            raise InputError(f'"{name}" is not a probe. {suggest(name, names)}')
    chosen = [
        probe
        for probe in probes
        if probe.name in (spec.only or names) and probe.injection_point in (spec.points or Point)
    ]
    if not chosen:
        raise InputError("none of those probes applies at those points.")
    return chosen
