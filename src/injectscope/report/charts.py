"""Charts as inline SVG that follows the page's light or dark colours."""

from __future__ import annotations

import html
import io
import re
import warnings
import weakref
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias

from injectscope.core.text import printable
from injectscope.report.case_list import CaseLink
from injectscope.report.section import Cell, Chart, as_cell
from injectscope.stats.figures import Figure

if TYPE_CHECKING:
    import matplotlib.axes
    import matplotlib.figure
    from matplotlib.artist import Artist

# Named here, so that a layer's views need not load matplotlib, which only the page draws with.
Axes: TypeAlias = "matplotlib.axes.Axes"
Canvas: TypeAlias = "matplotlib.figure.Figure"

# Draw with these. In the SVG each is replaced by the page's variable of the same name.
_COLOURS = {
    "ink": "#1c2128",
    "muted": "#59636e",
    "rule": "#d8dee4",
    "bad": "#c2362b",
    "good": "#1a7f4b",
    "warn": "#9a6700",
    "blue": "#1f66c1",
    "orange": "#d4690f",
    "purple": "#8250df",
    "teal": "#0f8a8f",
    "pink": "#bf3989",
}
INK, MUTED, RULE, BAD, GOOD, WARN, BLUE, ORANGE, PURPLE, TEAL, PINK = _COLOURS.values()
SERIES = (BLUE, ORANGE, PURPLE, TEAL, PINK, GOOD, WARN, MUTED)
_WIDTH_INCHES = 9.5
_LINKED = "linked-"
_LINKS: weakref.WeakKeyDictionary[object, list[tuple[Cell, str]]] = weakref.WeakKeyDictionary()
"""For each canvas being drawn: what its linked artists show, and their hints."""


def label(text: str, length: int = 36) -> str:
    """A name from outside, made safe and short enough for an axis or a legend."""
    line = " ".join(text.split())
    if len(line) > length:  # Long names, such as paths, differ mostly at their ends.
        line = f"{line[: length // 3]}…{line[length // 3 + 1 - length :]}"
    return printable(line).lstrip("_")  # Legends drop labels that start with _.


def series_colour(number: int) -> str:
    return SERIES[number % len(SERIES)]


def name_rows(axes: Axes, names: Collection[str]) -> None:
    """From the top down, at the heights 0, 1, 2 and so on."""
    axes.set_yticks(range(len(names)), [label(name) for name in names])
    axes.set_ylim(max(len(names), 1) - 0.5, -0.5)
    axes.grid(axis="y", visible=False)


def percent_axis(axes: Axes, which: str = "x") -> None:
    """Run the axis from 0% to 100%. `which` is x, y or xy."""
    ticks = (0, 0.25, 0.5, 0.75, 1)
    names = [f"{tick:.0%}" for tick in ticks]
    for axis in which:
        axes.set(**{f"{axis}lim": (-0.03, 1.03), f"{axis}ticks": ticks, f"{axis}ticklabels": names})


def link(artist: Artist, figure: Figure | Cell, name: str) -> None:
    """Make a dot or a bar lead to its cases, and say what it is when pointed at."""
    if figure.cases is not None:
        hint = f"{name}: {figure.text if isinstance(figure, Cell) else figure}".removeprefix(": ")
        links = _LINKS.setdefault(artist.figure, [])
        artist.set_gid(f"{_LINKED}{len(links)}")
        links.append((as_cell(figure), hint))


def rate_chart(title: str, rows: Mapping[str, Mapping[str, Figure]], note: str = "") -> Chart:
    """`plot_rows` as a chart of its own."""
    series = {name for rates in rows.values() for name in rates}

    def draw(canvas: Canvas) -> None:
        axes = canvas.subplots()
        plot_rows(axes, rows)
        percent_axis(axes)
        if len(series) > 1:
            canvas.legend(loc="outside upper center", ncols=min(len(series), 4))

    return Chart(title, draw, 0.9 + len(rows) * (0.16 + 0.15 * len(series)), note)


def plot_rows(axes: Axes, rows: Mapping[str, Mapping[str, Figure]]) -> None:
    """Dots with their intervals: a line for each row, a colour for each series inside it."""
    series = list(dict.fromkeys(name for rates in rows.values() for name in rates))
    for index, name in enumerate(series):
        shift = (index - (len(series) - 1) / 2) * 0.75 / len(series)
        dots = [(y + shift, row[name]) for y, row in enumerate(rows.values()) if name in row]
        plot_rates(axes, dots, series_colour(index), name)
    name_rows(axes, rows)


def plot_rates(
    axes: Axes, dots: Sequence[tuple[float, Figure]], colour: str, name: str = ""
) -> None:
    """Each defined rate as a dot on its interval, at the given height."""
    axes.plot([], [], "o", color=colour, markersize=5, label=label(name))
    for height, figure in dots:
        if interval := figure.interval:
            axes.plot(interval, [height] * 2, color=colour, linewidth=1.6, alpha=0.55)
            fill = "none" if figure.rate.unknown else colour  # It could be anywhere on its line.
            (dot,) = axes.plot(figure.rate.value or 0, height, "o", color=colour, mfc=fill, ms=6)
            dot.set_visible(figure.rate.unknown < figure.rate.of)
            link(dot, figure, name)


def to_svg(chart: Chart, unique: str, link_of: Callable[[Cell], CaseLink | None]) -> str:
    """`unique` keeps the ids of two charts on one page apart."""
    import matplotlib.figure

    settings = {
        "svg.fonttype": "none",
        "svg.hashsalt": unique,
        "text.parse_math": False,
        "text.usetex": False,
        "font.size": 9.5,
        "axes.titlesize": 10,
        "axes.titlelocation": "left",
        "axes.spines.top": False,
        "axes.spines.right": False,
        "axes.grid": True,
        "axes.axisbelow": True,
        "axes.prop_cycle": f"cycler('color', {list(SERIES)})",
        "grid.linewidth": 0.6,
        "legend.frameon": False,
        **dict.fromkeys(("text.color", "axes.labelcolor", "ytick.labelcolor"), INK),
        "xtick.labelcolor": MUTED,
        **dict.fromkeys(("axes.edgecolor", "grid.color", "xtick.color", "ytick.color"), RULE),
    }
    buffer = io.StringIO()
    with matplotlib.rc_context(settings), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings("ignore", "Glyph .* missing")  # The browser draws the text.
        canvas = matplotlib.figure.Figure((_WIDTH_INCHES, chart.height), layout="constrained")
        chart.draw(canvas)
        no_metadata = dict.fromkeys(("Date", "Creator", "Format", "Type"))
        canvas.savefig(buffer, format="svg", transparent=True, metadata=no_metadata)
    svg = buffer.getvalue()
    svg = re.sub(r' style="[^"<>]*"(?=[^<>]*>)', _themed, svg[svg.index("<svg") :])
    groups = {
        f"{_LINKED}{number}": _linked_group(link_of(cell), hint)
        for number, (cell, hint) in enumerate(_LINKS.pop(canvas, ()))
    }
    # The style sheet is global, and the groups' ids repeat from chart to chart.
    svg = re.sub(r"<style.*?</style>", "", svg)
    return re.sub(r'<g id="([^"]*)">', lambda found: groups.get(found[1], "<g>"), svg)


def _linked_group(link: CaseLink | None, hint: str) -> str:
    address = f' data-address="{html.escape(link.address)}"' if link else ""
    offer = f"\nClick to {link.offer}" if link and link.offer else ""
    return f"<g{address}><title>{html.escape(printable(hint))}{offer}</title>"


def _themed(found: re.Match[str]) -> str:
    style = re.sub(r"'DejaVu Sans'[^;\"]*", "inherit", found[0])
    for name, colour in _COLOURS.items():
        style = style.replace(colour, f"var(--{name})")
    return style
