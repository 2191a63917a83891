"""While a run is under way, a frozen backbone's weights lie once beside its checkpoint, and not in it."""

from os import PathLike
from pathlib import Path
from typing import Any

import torch

from uda_lightning.errors import CheckpointError

FILE_NAME = "frozen_weights.pt"
_KEY = "frozen_weights"  # in a checkpoint that lacks them: the token that their file must bear


def take_out(checkpoint: dict[str, Any], backbone: torch.nn.Module, token: str) -> dict[str, Any]:
    """Remove the backbone's tensors, under whatever names, and return the content of their file."""
    addresses, state = {tensor.data_ptr() for tensor in backbone.state_dict().values()}, checkpoint["state_dict"]
    names = [name for name, tensor in state.items() if tensor.numel() and tensor.data_ptr() in addresses]
    checkpoint[_KEY] = token
    return {"token": token, "weights": {name: state.pop(name) for name in names}}


def lacks_weights(checkpoint: dict[str, Any]) -> bool:
    return _KEY in checkpoint


def put_back(checkpoint: dict[str, Any], path: object) -> None:
    """Complete a checkpoint that was read from `path`, if it needs that."""
    if not lacks_weights(checkpoint):
        return
    try:
        assert isinstance(path, str | PathLike)
        kept = torch.load(Path(path).with_name(FILE_NAME), map_location="cpu", weights_only=True)
        is_ours = kept["token"] == checkpoint[_KEY]
    except Exception:
        is_ours = False
    if not is_ours:
        raise CheckpointError(
            f"{path} is from a run that has not finished, and needs that run's {FILE_NAME} beside it. "
            "A finished run's checkpoint stands alone."
        )
    checkpoint["state_dict"].update(kept["weights"])
    del checkpoint[_KEY]
