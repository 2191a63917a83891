"""The model that a command's options describe."""

import argparse
import pkgutil
from pathlib import Path
from typing import Any

import torch

from uda_lightning.errors import SettingError, require
from uda_lightning.inference import load
from uda_lightning.methods import AdaptationModule


def _named(name: str) -> Any:
    try:
        return pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise SettingError(f"Cannot import {name}: {error}") from error


def load_model(options: argparse.Namespace, path: Path | None = None) -> AdaptationModule:
    own = {"backbone": _named(options.backbone)()} if options.backbone else {}
    model = load(path or options.ckpt_path, _named(options.model) if options.model else None, **own)
    for name in ("up_axis", "columns", "remove_strays"):
        if (value := getattr(options, name, None)) is not None:
            require("up_axis" in (model.preprocessing or {}), f"--{name} is for models of point clouds.")
            value = value == "true" if name == "remove_strays" else value
            model.preprocessing = {**(model.preprocessing or {}), name: value}
    try:
        return model.to(getattr(options, "device", "cpu") or ("cuda" if torch.cuda.is_available() else "cpu"))
    except (RuntimeError, AssertionError) as error:
        raise SettingError(f"Cannot use the device {options.device}: {error}") from error
