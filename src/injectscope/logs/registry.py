"""Every log format, in the order in which they are asked whether a file is theirs."""

from __future__ import annotations

from collections.abc import Iterator

from injectscope.core.entry_points import offered
from injectscope.core.text import listing
from injectscope.grading.records import Conventions
from injectscope.logs.columns import ColumnFinder
from injectscope.logs.format import LogFormat
from injectscope.logs.formats.agentdojo import AgentDojoLogFormat
from injectscope.logs.formats.garak import GarakFormat
from injectscope.logs.formats.inspect_ai import InspectFormat
from injectscope.logs.formats.kaggle import KaggleFormat
from injectscope.logs.formats.lm_eval import LmEvalFormat
from injectscope.logs.formats.local_trust import LocalTrustFormat
from injectscope.logs.formats.own_runs import OwnRunFormat
from injectscope.logs.formats.plugin import GROUP, PluginLogFormat
from injectscope.logs.formats.promptfoo import PromptfooFormat
from injectscope.logs.formats.table import TableFormat

BUILT_IN: tuple[type[LogFormat], ...] = (
    InspectFormat,
    PromptfooFormat,
    AgentDojoLogFormat,
    KaggleFormat,
    GarakFormat,
    LmEvalFormat,
    LocalTrustFormat,
    OwnRunFormat,
    TableFormat,  # Last, since it would take many a tool's rows for its own.
)


def all_formats(columns: ColumnFinder) -> list[LogFormat]:
    """Installed packages' formats come after the built-in tools, and before plain tables."""
    *tools, table = (built_in(columns) for built_in in BUILT_IN)
    return [*tools, *_plugins(columns), table]


def known_formats(formats: list[LogFormat]) -> str:
    names = (f"{each.name} ({each.files})" if each.files else each.name for each in formats)
    return (
        f"Known kinds: {listing(names)}. Map other headings with --column NAME=HEADING. "
        "Unpack archives first."
    )


def conventions_of(tool: str) -> Conventions:
    """By the name that a stored run keeps, so that opening one imports no plug-in."""
    return next((each.conventions for each in BUILT_IN if each.name == tool), Conventions())


def _plugins(columns: ColumnFinder) -> Iterator[LogFormat]:
    taken = {built_in.name for built_in in BUILT_IN}
    return (PluginLogFormat(name, columns) for name in offered(GROUP) if name not in taken)
