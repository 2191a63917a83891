"""A whole run, from configs to a finished folder. The command line is thin over this."""

from uda_lightning.runs.python_calls import Recipe, adapt, load_recipe
from uda_lightning.runs.run import RunResult

__all__ = ["Recipe", "RunResult", "adapt", "load_recipe"]
