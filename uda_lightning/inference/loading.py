"""Opens checkpoints without importing or running anything that they name."""

import pickle
import zipfile
from os import PathLike
from pathlib import Path
from typing import Any

import torch

from uda_lightning.errors import CheckpointError
from uda_lightning.methods import METHODS, AdaptationModule
from uda_lightning.networks.image_backbones import without_pretrained_weights
from uda_lightning.training.checkpoint_format import KEY, header_of, method_name, require_objects
from uda_lightning.training.frozen_weights import put_back

Model = AdaptationModule | str | PathLike[str]


def read_checkpoint(path: str | PathLike[str]) -> dict[str, Any]:
    if (last := Path(path, "checkpoints", "last.ckpt")).is_file():
        raise CheckpointError(f"{path} is a run's folder. Its checkpoint is {last}.")
    if not Path(path).is_file():
        raise CheckpointError(f"The checkpoint {path} does not exist, or is not a file.")
    try:
        with zipfile.ZipFile(path) as archive:  # torch does not check the archive's checksums
            if any(member.compress_type != zipfile.ZIP_STORED for member in archive.infolist()) or archive.testzip():
                raise zipfile.BadZipFile
        checkpoint = torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        raise CheckpointError(
            f"{path} holds Python objects, which are never loaded, since that could run code."
        ) from error
    except Exception as error:
        raise CheckpointError(f"{path} is damaged, cut off or not a checkpoint.") from error
    header_of(checkpoint, path)
    put_back(checkpoint, path)
    return checkpoint


def built_in_method(name: str) -> type[AdaptationModule] | None:
    return next((method for method in METHODS.values() if method.__name__ == name), None)


def load(path: str | PathLike[str], cls: type[AdaptationModule] | None = None, **arguments: Any) -> AdaptationModule:
    """The model in a checkpoint, on the CPU and in evaluation mode.

    Args:
        path: The checkpoint.
        cls: The method's class, if it is your own.
        arguments: Constructor arguments that a checkpoint cannot hold, such as your own `backbone`.

    Returns:
        The method that was saved, ready to predict.

    Example:
        >>> logits = load("last.ckpt")(batch)
    """
    checkpoint = read_checkpoint(path)
    header = checkpoint[KEY]
    method = cls or built_in_method(header["method"])
    if method is None:
        raise CheckpointError(
            f"{path} was trained with {header['method']!r}, which is not built in. If you trust that class, name it "
            "yourself: --model on the command line, or load(path, cls=...)."
        )
    require_objects(header, arguments, path)
    try:
        with without_pretrained_weights(), torch.random.fork_rng([]):
            model = method(**{**header["arguments"], **arguments})
        if any(tensor.dtype == torch.float64 for tensor in checkpoint["state_dict"].values()):
            model.double()
        model.on_load_checkpoint(checkpoint)
        model.load_state_dict(checkpoint["state_dict"])
    except (TypeError, RuntimeError, AttributeError) as error:
        raise CheckpointError(f"{path} does not fit {method.__name__}: {str(error)[:500]}") from error
    if len(model.class_names) != model.num_classes:
        raise CheckpointError(f"{path} is damaged: its class names do not match its classifier.")
    return model.eval()


def loaded(model: Model) -> AdaptationModule:
    return model if isinstance(model, AdaptationModule) else load(model)


def start_from(model: AdaptationModule, checkpoint: dict[str, Any], name: object, class_names: list[str]) -> None:
    """Give a new model the checkpoint's weights: all of them from the same method, and the network from any other.

    `class_names` may go on after the checkpoint's. The classifier then starts out never predicting the new ones.
    """
    state, own, statistics = checkpoint["state_dict"], model.state_dict(), "network.source_statistics."
    num_added = len(class_names) - len(checkpoint[KEY]["class_names"])
    if num_added:
        weight, bias = state["network.classifier.weight"], state["network.classifier.bias"]
        state = state | {  # the mean of the classes' logits is never the greatest
            "network.classifier.weight": torch.cat([weight, weight.mean(0).expand(num_added, -1)]),
            "network.classifier.bias": torch.cat([bias, bias.mean().expand(num_added)]),
        }
    if num_added or checkpoint[KEY]["method"] != method_name(type(model)):
        state = {key: value for key, value in own.items() if not key.startswith("network.")} | {
            key: value for key, value in state.items() if key.startswith("network.")
        }
    state = {key: value for key, value in state.items() if key in own or not key.startswith(statistics)}
    for key in own:  # a network with one set of statistics gives it to both domains
        shared = "network." + key.removeprefix(statistics).replace(":", ".")
        if key.startswith(statistics) and key not in state and shared in state:
            state[key] = state[shared]
    try:
        model.load_state_dict(state)
    except RuntimeError as error:
        raise CheckpointError(f"The network in {name} is not this model's: {str(error)[:500]}") from error
    model.is_trained, model.class_names = True, class_names
    model.is_oracle = bool(checkpoint[KEY].get("oracle"))
