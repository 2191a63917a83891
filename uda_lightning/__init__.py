"""Unsupervised domain adaptation for point clouds and images, on PyTorch Lightning."""

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

_FUNCTIONS = dict.fromkeys(
    ("compare", "export_onnx", "load", "predict", "save_cloud", "score_labels", "suggest"), "inference"
)
_FUNCTIONS |= dict.fromkeys(("adapt", "load_recipe"), "runs")

if TYPE_CHECKING:
    from uda_lightning.inference import *  # noqa: F403
    from uda_lightning.methods import *  # noqa: F403
    from uda_lightning.runs import *  # noqa: F403
else:

    def __getattr__(name: str) -> Any:
        """PyTorch and Lightning take seconds to import, so they wait until a name is used."""
        if name == "__all__":
            return [*_FUNCTIONS, *import_module("uda_lightning.methods").__all__]
        if name.isidentifier() and not name.startswith("_"):
            if find_spec(f"uda_lightning.{name}"):
                return import_module(f"uda_lightning.{name}")
            home = import_module(f"uda_lightning.{_FUNCTIONS.get(name, 'methods')}")
            if name in home.__all__:
                return getattr(home, name)
        raise AttributeError(f"module 'uda_lightning' has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __getattr__("__all__")
