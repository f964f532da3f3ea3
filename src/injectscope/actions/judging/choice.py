"""Which kind of assessment an episode gets."""

from __future__ import annotations

from injectscope.actions.judging.assessment import Assessment, PlantedAssessment
from injectscope.actions.judging.without_text import StoredAssessment
from injectscope.actions.records import Episode


def assessment_type(episode: Episode) -> type[Assessment]:
    if episode.digest:
        return StoredAssessment
    return PlantedAssessment if episode.branch else Assessment
