"""What a reader left out, and what the logs that it read lack."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass, field

from injectscope.core.conversation import Conversation, Gap
from injectscope.core.text import listing, plural
from injectscope.traces.registry import SPAN_CONVENTIONS

_EXAMPLES = 3
_LACKS = {
    Gap.CONTENT: "Recorded without content",
    Gap.HISTORY: "Earlier turns are missing",
    Gap.MEDIA: "Images, sound or binary files are not kept",
}


@dataclass
class Skipped:
    noun: str
    why: str
    count: int = 0
    places: list[str] = field(default_factory=list)
    """The first few."""

    def __str__(self) -> str:
        more = ", …" if self.count > len(self.places) else ""
        places = f" ({', '.join(self.places)}{more})" if self.places else ""
        return f"Left out: {plural(self.count, self.noun)} {self.why}{places}."


class Omissions:
    def __init__(self) -> None:
        self._skipped: dict[tuple[str, str], Skipped] = {}
        self._gaps: Counter[tuple[Gap, str]] = Counter()

    @property
    def skipped(self) -> list[Skipped]:
        return list(self._skipped.values())

    def skip(self, noun: str, why: str, place: str = "", count: int = 1) -> None:
        skipped = self._skipped.setdefault((noun, why), Skipped(noun, why))
        skipped.count += count
        if place and len(skipped.places) < _EXAMPLES and place not in skipped.places:
            skipped.places.append(place)

    def note_gaps(self, conversation: Conversation) -> None:
        self._gaps.update((gap, conversation.format) for gap in conversation.gaps)

    def sentences(self) -> list[str]:
        return [*map(str, self.skipped), *self.gap_sentences()]

    def gap_sentences(self) -> list[str]:
        sentences = []
        for gap, lack in _LACKS.items():
            if counts := {name: n for (found, name), n in self._gaps.items() if found is gap}:
                where = f"{lack} in {plural(sum(counts.values()), 'conversation')}"
                advice = [c.capture_advice for c in SPAN_CONVENTIONS if c.name in counts]
                sentence = f"{where} ({listing(counts)})."
                sentences.append(" ".join([sentence, *(advice if gap is Gap.CONTENT else ())]))
        return sentences
