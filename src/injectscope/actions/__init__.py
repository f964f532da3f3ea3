"""Does a defence stop the harmful call, and does the user's task still get done?"""

from injectscope.actions.result import ActionsResult
from injectscope.actions.run import measure_actions

__all__ = ["ActionsResult", "measure_actions"]
