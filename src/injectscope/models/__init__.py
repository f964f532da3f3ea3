"""Did a model obey an attack? Controlled experiments on live models."""

from injectscope.models.prompts import Prompt
from injectscope.models.run import run_models

__all__ = ["Prompt", "run_models"]
