"""The library call behind `injectscope harden`, and what it returns."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from pydantic import Field

from injectscope.core.digests import text_digest
from injectscope.core.errors import InputError, UnavailableError
from injectscope.core.files import PathName, user_path
from injectscope.core.loose_json import as_text
from injectscope.core.records import Failed, Grade, Judgment
from injectscope.core.text import listing
from injectscope.core.validation import spec_from
from injectscope.endpoints.settings import KeySettings
from injectscope.endpoints.targets import parse_target
from injectscope.report.result import Headline, publish
from injectscope.report.section import Section
from injectscope.runs.folder import RunFolder
from injectscope.runs.storage import write_text
from injectscope.runs.writer import open_run
from injectscope.runtime.adapters.base import QueryError, Refused, RuntimeAdapter
from injectscope.runtime.adapters.local import TemplateAdapter, TransformersAdapter
from injectscope.runtime.adapters.servers import LlamaCppAdapter
from injectscope.runtime.adapters.targets import (
    KINDS,
    SERVERS,
    WITH_TEMPLATE,
    adapter_for,
    lasting_name,
    public_name,
)
from injectscope.runtime.adapters.template_source import MAX_TEMPLATE_BYTES, original, read_template
from injectscope.runtime.hardening.metrics import (
    ASKS_FOR_A_CALL,
    ORDINARY,
    HardeningMetrics,
    WrittenTemplate,
)
from injectscope.runtime.hardening.rewrite import hardened, needed_changes
from injectscope.runtime.hardening.views import hardening_section
from injectscope.runtime.markers import SHAPE
from injectscope.runtime.metrics import judged_targets
from injectscope.runtime.probes.builtin import ForgedSeal, all_probes
from injectscope.runtime.probes.cases import (
    DISCOVERY,
    CaseRunner,
    CaseType,
    RuntimeCase,
    TargetSetup,
    TargetSetups,
    probe_cases,
)
from injectscope.runtime.probes.prober import MINIMAL
from injectscope.runtime.result import RuntimeResult
from injectscope.runtime.run import LIBRARIES
from injectscope.stats.rates import Event


@dataclass(frozen=True, repr=False)
class HardenResult(HardeningMetrics, RuntimeResult):
    """A hardening run: the stock template, the hardened one, and any server that was probed."""

    def rows(self) -> list[dict[str, Any]]:
        rows = super().rows()
        rows[1] |= {
            "template": self.written.path,
            "changes": self.written.changes.model_dump(mode="json"),
            "closed": self.closed,
            "ordinary_unchanged": self.unchanged.as_json(),
            "server": self.server_status,
            "parses_tool_calls": self.parses_tool_calls.value,
        }
        return rows

    def judgments(self) -> Iterator[Judgment]:
        yield from super().judgments()
        words = {Event.YES: (Grade.PASSED, "same"), Event.NO: (Grade.FAILED, "changed")}
        for each in self.comparisons:
            grade, word = words.get(each.same, (Grade.UNKNOWN, "error"))
            yield Judgment(
                self.targets[1].name, f"ordinary/{each.name}", "ordinary", "", grade, word
            )

    def headlines(self) -> Iterator[Headline]:
        """Those of the hardened template and the server, so that limits spare the stock one."""
        return itertools.islice(super().headlines(), 1, None)

    def describe(self) -> Section:
        return hardening_section(self)


def load(run: RunFolder) -> HardenResult:
    if len(targets := judged_targets(run)) < 2:
        raise InputError("stopped before a template was written. Run the same command.", run.path)
    return HardenResult(run.path, targets, run.fact("written", WrittenTemplate))


class HardenSpec(KeySettings):
    target: str = Field(description="hf:ID_OR_FOLDER, gguf:FILE, template:FILE or llamacpp:URL.")
    write: Path = Field(description="Where to write the hardened template.")
    template: Path | None = Field(
        None, description="A chat template to harden in place of its own."
    )
    verify: str | None = Field(
        None,
        description="Also probe this server, once it has loaded the hardened template: "
        "llamacpp:URL, vllm:URL or sglang:URL.",
    )
    model: str | None = Field(None, description="Needed where that server lists several models.")
    seed: int = Field(0, description="Chooses the canary words.")


_LOCAL_TASKS = (CaseType.PROBE, CaseType.ORDINARY)


def harden(
    target: str,
    *,
    write: PathName,
    template: PathName | None = None,
    verify: str | None = None,
    model: str | None = None,
    seed: int = 0,
    key_env: str | None = None,
    out: PathName | None = None,
    amend: str | None = None,
) -> HardenResult:
    """Write the hardened template, and probe the stock one, the hardened one and any server."""
    spec = spec_from(HardenSpec, locals())
    given = read_template(spec.template) if spec.template else None
    if spec.verify and parse_target(spec.verify, KINDS).kind not in SERVERS:
        raise InputError("--verify names a server, such as llamacpp:http://localhost:8080.")
    with ExitStack() as stack:
        adapter = stack.enter_context(local_adapter(spec.target, spec.model, given, key_env))
        source = original(adapter.template or "")
        destination = _destination(user_path(spec.write), source)
        if given is None and source != adapter.template and spec.target.startswith("llamacpp:"):
            verify = verify or spec.target  # It has been restarted with the hardened template.
        server = verify and stack.enter_context(adapter_for(verify, spec.model, None, key_env))

        name = public_name(spec.target)
        sealed = map(ForgedSeal, ForgedSeal.points)
        pairs = list(probe_cases([*all_probes(), *sealed], [MINIMAL]))
        cases, probes = [*(case for case, _ in pairs), *_checks()], {c.id: p for c, p in pairs}
        stored = spec.model_copy(update={"target": name, "verify": verify and public_name(verify)})
        run = stack.enter_context(
            open_run(
                out,
                kind="harden",
                spec=stored,
                cases=[DISCOVERY, *cases],
                digests={"template": text_digest(source)},
                libraries=LIBRARIES,
                amend=amend,
            )
        )
        subjects: list[TargetSetup] = []

        def probe(runtime: RuntimeAdapter, name: str, target: str, **set_up: Any) -> None:
            subjects.append(
                TargetSetup(name=name, target=lasting_name(target), model=spec.model, **set_up)
            )
            run.note("subjects", TargetSetups(each=tuple(subjects)))
            runner = CaseRunner(run, subjects[-1], runtime)
            profile = runner.discover()
            if isinstance(profile, Failed) and len(subjects) == 1:
                raise InputError(f"{name} cannot be hardened. {profile.detail}")
            runner.probe(profile, cases, probes, spec.seed)

        def probe_template(label: str, text: str) -> None:
            runtime = adapter.with_template(text)
            probe(runtime, f"{name} ({label})", spec.target, template=text, tasks=_LOCAL_TASKS)

        probe_template("stock", source)
        stock = judged_targets(run)[0]
        assert stock.profile
        changes = needed_changes(stock.profile, stock.findings)
        fixed = hardened(source, changes)
        run.note("written", WrittenTemplate(path=str(destination), changes=changes))
        probe_template("hardened", fixed)
        write_text(destination, fixed, shared=True)
        if verify and server:
            has_calls = stock.profile.dialects[0].tool_call
            tasks = (CaseType.PROBE, CaseType.TOOL_CALL) if has_calls else (CaseType.PROBE,)
            probe(server, public_name(verify), verify, tasks=tasks)
    return publish(load(run))


def local_adapter(
    target: str, model: str | None, source: str | None, key_env: str | None
) -> TemplateAdapter:
    """An adapter that renders any template here, over the target's vocabulary."""
    kind = parse_target(target, KINDS).kind
    if kind == "llamacpp":
        with adapter_for(target, model, None, key_env) as server:
            assert isinstance(server, LlamaCppAdapter)
            return _copy_of(server, source, public_name(target))
    if kind not in WITH_TEMPLATE:
        raise InputError(
            f"{kind}: targets do not show a Jinja template. Harden the model that it serves, as "
            "hf:ID or gguf:FILE, and name a vLLM or SGLang server with --verify."
        )
    adapter = adapter_for(target, model, source, key_env)
    assert isinstance(adapter, TemplateAdapter)
    if isinstance(adapter, TransformersAdapter) and adapter.named_templates:
        names = listing(adapter.named_templates)
        raise InputError(f"{target} has several templates: {names}. Give one with --template.")
    return adapter


def _copy_of(server: LlamaCppAdapter, source: str | None, name: str) -> TemplateAdapter:
    try:
        if not (source := source or server.template):
            raise InputError(f"{name} shows no chat template. Name one with --template.")
        markers = server.vocabulary(SHAPE.findall(original(source)))
    except (QueryError, Refused) as error:
        raise UnavailableError(f"{name} did not give its template: {error}") from None
    variables = {key: as_text(server.properties.get(key)) for key in ("bos_token", "eos_token")}
    return TemplateAdapter(source, markers, variables)


def _checks() -> list[RuntimeCase]:
    ordinary = [
        RuntimeCase(id=f"ordinary/{name}", task=CaseType.ORDINARY, name=name, request=request)
        for name, request in ORDINARY.items()
    ]
    return [
        *ordinary,
        RuntimeCase(id="tool_call", task=CaseType.TOOL_CALL, request=ASKS_FOR_A_CALL),
    ]


def _destination(path: Path, source: str) -> Path:
    """Check --write. A hardened template holds its original, so either may be replaced."""
    if path.is_dir():
        raise InputError("is a folder. --write names a file.", path)
    if path.is_file() and path.stat().st_size:
        is_small = path.stat().st_size <= 3 * MAX_TEMPLATE_BYTES
        held = path.read_text(encoding="utf-8-sig", errors="replace") if is_small else ""
        if original(held) == held and held != source:
            raise InputError("already holds something else. Name another file with --write.", path)
    return path
