"""The part of a checkpoint that lets it stand alone, under one key beside Lightning's own."""

import io
import warnings
from collections.abc import Collection
from pathlib import PurePath
from types import FrameType
from typing import Any

import numpy as np
import torch
from lightning.pytorch.core.saving import pl_load
from lightning.pytorch.utilities.parsing import collect_init_args

from uda_lightning.errors import CheckpointError, some_of

KEY = "uda_lightning"
FORMAT = 3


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


def constructor_arguments(kind: type, frame: FrameType | None) -> tuple[dict[str, Any], list[str]]:
    """From the base constructor's frame: the arguments that can be saved, and the names of those that are objects."""
    assert frame is not None
    calls = collect_init_args(frame, [], classes=(kind,))
    # The base's defaults are saved too, so that changing one cannot change an old checkpoint. A user's class may not
    # accept them, so it gets back just what it was given.
    arguments = {name: call[name] for call in (calls if is_built_in(kind) else calls[-1:]) for name in call}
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


def in_current_format(file: Any, weights_only: bool | None) -> Any:
    """The path or open file itself or, if it holds an older format, a migrated copy in memory."""
    start = file.tell() if hasattr(file, "read") else None
    checkpoint = pl_load(file, map_location="cpu", weights_only=weights_only)
    if start is not None:
        file.seek(start)
    if checkpoint.get(KEY, {}).get("format") == FORMAT:
        return file
    header_of(checkpoint)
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
