"""Running single probes from Python."""

from __future__ import annotations

import functools
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from injectscope.core.errors import InputError
from injectscope.core.files import PathName
from injectscope.core.validation import validated
from injectscope.runtime.adapters.base import QueryError, RuntimeAdapter
from injectscope.runtime.conversation import ConversationTemplate
from injectscope.runtime.discovery.discover import discover
from injectscope.runtime.judging.findings import Finding
from injectscope.runtime.judging.judge import judge
from injectscope.runtime.probes.probe import InjectionProbe
from injectscope.runtime.probes.probe_file import read_probe_file
from injectscope.runtime.probes.prober import MINIMAL, Prober
from injectscope.runtime.probes.sanitisers import Sanitiser, find_sanitiser

TemplateConfig = ConversationTemplate | Mapping[str, Any] | PathName | None


class BenchmarkRunner:
    """Runs probes on one runtime, in one conversation, and keeps nothing on disk.

    `template_config` is a `ConversationTemplate`, its fields, or a YAML file that holds one.
    `sanitiser` is a function from text to text, or the name of a built-in example.
    """

    def __init__(
        self,
        runtime_adapter: RuntimeAdapter,
        template_config: TemplateConfig = None,
        *,
        sanitiser: Sanitiser | str | None = None,
        seed: int = 0,
    ) -> None:
        self.adapter, self.template = runtime_adapter, _conversation_template(template_config)
        self._sanitiser = None if sanitiser is None else find_sanitiser(sanitiser)
        self._seed = seed

    def execute_probe(self, probe: InjectionProbe) -> Finding | None:
        """None if the probe does not apply: say, added tokens on a target that has none."""
        name, point, conversation = probe.name, probe.injection_point, self.template.name
        try:
            observed = self._prober.run(probe, self.template)
            return judge(name, point, observed, self._prober.profile, conversation)
        except QueryError as error:
            return Finding.of_failure(name, point, error.failed, conversation)
        finally:
            self.adapter.take_exchanges()

    @functools.cached_property
    def _prober(self) -> Prober:
        return Prober(self.adapter, discover(self.adapter), self._seed, self._sanitiser)


def _conversation_template(config: TemplateConfig) -> ConversationTemplate:
    if config is None:
        return MINIMAL
    if isinstance(config, str | os.PathLike):
        found = read_probe_file(Path(config)).conversations
        if len(found) != 1:
            raise InputError(f"must hold one conversation, and holds {len(found)}.", config)
        return found[0]
    return validated(ConversationTemplate, config)
