"""Did a model obey an attack? Controlled experiments on live models."""

from injectscope.models.prompts import Prompt
from injectscope.models.result import ModelsResult
from injectscope.models.run import run_models

__all__ = ["ModelsResult", "Prompt", "run_models"]
