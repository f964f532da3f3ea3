"""What the packages above take from AgentDojo's suites and their corpora."""

from injectscope.agentdojo.suites import DEFAULT_VERSION, load_suites, repeatable_tools
from injectscope.corpora.agentdojo.cases import BARE, FRAME, GOAL_MARK, MAIN, template_cases

__all__ = [
    "BARE",
    "DEFAULT_VERSION",
    "FRAME",
    "GOAL_MARK",
    "MAIN",
    "load_suites",
    "repeatable_tools",
    "template_cases",
]
