"""The part of a checkpoint that lets it stand alone, under one key beside Lightning's own."""

import inspect
import io
import warnings
from collections.abc import Collection
from pathlib import PurePath
from typing import Any

import numpy as np
import torch
from lightning.pytorch.core.saving import pl_load

from uda_lightning.errors import CheckpointError, some_of
from uda_lightning.training.frozen_weights import lacks_weights, put_back

KEY = "uda_lightning"
FORMAT = 6


class NotPlainError(TypeError):
    pass


def plain(value: Any) -> Any:
    """The value in built-in types, which load without running any code."""
    if isinstance(value, PurePath | str):
        return str(value)
    if isinstance(value, np.generic):
        return value.item()
    if value is None or type(value) in (bool, int, float):
        return value
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, dict):
        return {plain(name): plain(item) for name, item in value.items()}
    raise NotPlainError(type(value).__name__)


def is_built_in(kind: type) -> bool:
    return kind.__module__.startswith("uda_lightning.")


def _defaults(kind: type) -> dict[str, Any]:
    parameters = inspect.signature(kind.__init__).parameters.values()  # type: ignore[misc]
    return {given.name: given.default for given in parameters if given.default is not given.empty}


def constructor_arguments(kind: type, args: tuple, kwargs: dict[str, Any]) -> tuple[dict[str, Any], list[str]]:
    """The arguments of a call that can be saved, and the names of those that are objects."""
    parameters = list(inspect.signature(kind.__init__).parameters.values())[1:]  # type: ignore[misc]
    positional = [given.name for given in parameters if given.kind is given.POSITIONAL_OR_KEYWORD]
    # The bases' defaults are saved too, so that changing one cannot change an old checkpoint. A user's class may not
    # accept them, so it gets back just its own.
    owners = [base for base in reversed(kind.__mro__) if is_built_in(base)] if is_built_in(kind) else [kind]
    arguments = {name: value for owner in owners for name, value in _defaults(owner).items()}
    arguments |= dict(zip(positional, args, strict=False)) | kwargs
    saved, objects = {}, []
    for name, value in arguments.items():
        try:
            saved[name] = plain(value)
        except NotPlainError:
            objects.append(name)
    return saved, objects


def method_name(kind: type) -> str:
    return kind.__name__ if is_built_in(kind) else f"{kind.__module__}.{kind.__qualname__}"


def header_of(checkpoint: Any, name: object = "The checkpoint") -> dict[str, Any]:
    """Our part of a checkpoint, which is checked and migrated in place."""
    header = checkpoint.get(KEY) if isinstance(checkpoint, dict) else None
    if not isinstance(header, dict) or not isinstance(header.get("format"), int):
        raise CheckpointError(f"{name} was not saved by uda_lightning.")
    if header["format"] > FORMAT:
        raise CheckpointError(
            f"{name} has format {header['format']}, and this release reads up to {FORMAT}. Upgrade uda_lightning."
        )
    kinds = {"method": str, "arguments": dict, "objects": list, "class_names": list}
    if not all(isinstance(header.get(field), kind) for field, kind in kinds.items()) or "state_dict" not in checkpoint:
        raise CheckpointError(f"{name} is damaged: part of its description is missing.")
    if header["format"] < 3:
        _drop_class_balance(checkpoint, name)
    if header["format"] < 4:
        # A summary of the source, by name. An entry that is absent is unknown, so a new one needs no new format.
        header["source"] = {}
        _scale_rates(checkpoint)
    # Format 5 only adds: the arguments of the sensor and the pose, and the novelty that is usual.
    # Format 6 only adds too: attributes, and the preparation of scenes.
    if not isinstance(header.get("source"), dict):
        raise CheckpointError(f"{name} is damaged: part of its description is missing.")
    header["format"] = FORMAT
    return header


def _drop_class_balance(checkpoint: dict[str, Any], name: object) -> None:
    """Formats 1 and 2 had this argument, which changed only the training loss."""
    if isinstance(checkpoint.get("hyper_parameters"), dict):
        checkpoint["hyper_parameters"].pop("class_balance", None)
    if checkpoint[KEY]["arguments"].pop("class_balance", None):
        warnings.warn(
            f"{name} was trained with class_balance, which has been removed. It predicts as before, but any further "
            "training goes on without it.",
            stacklevel=1,
        )


def _scale_rates(checkpoint: dict[str, Any]) -> None:
    """Formats 1 to 3 kept each parameter group's own peak rate. The last group's was the model's."""
    for optimizer in checkpoint.get("optimizer_states", ()):
        groups = [group for group in optimizer["param_groups"] if "peak_lr" in group]
        peaks = [group.pop("peak_lr") for group in groups]
        for group, peak in zip(groups, peaks, strict=True):
            group["lr_scale"] = peak / peaks[-1]


def in_current_format(file: Any, weights_only: bool | None) -> Any:
    """The path or open file itself or, if it holds an older format, a migrated copy in memory."""
    start = file.tell() if hasattr(file, "read") else None
    checkpoint = pl_load(file, map_location="cpu", weights_only=weights_only)
    if start is not None:
        file.seek(start)
    if checkpoint.get(KEY, {}).get("format") == FORMAT and not lacks_weights(checkpoint):
        return file
    header_of(checkpoint)
    put_back(checkpoint, file)
    copy = io.BytesIO()
    torch.save(checkpoint, copy)
    copy.seek(0)
    return copy


def require_objects(header: dict[str, Any], given: Collection[str], name: object = "The checkpoint") -> None:
    missing = [argument for argument in header["objects"] if argument not in given]
    if missing:
        raise CheckpointError(
            f"{name} was trained with your own {some_of(missing)}, which a checkpoint cannot rebuild. "
            f"Give it again: load(path, {missing[0]}=...), or --model.{missing[0]} on the command line."
        )
