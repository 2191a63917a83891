"""The options of the commands that need only a checkpoint, and the model that they describe."""

import argparse
import pkgutil
from pathlib import Path
from typing import Any, get_args

import torch

from uda_lightning.data.points.preparation import UpAxis
from uda_lightning.errors import SettingError, require
from uda_lightning.inference import load
from uda_lightning.methods import AdaptationModule


def checkpoint_parser(command: str, description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(f"uda-lightning {command}", description=description, allow_abbrev=False)
    if command == "compare":
        parser.add_argument("first", type=Path, help="a checkpoint, such as an unadapted or an earlier one")
        parser.add_argument("second", type=Path, help="the checkpoint that the verdict is about")
    else:
        parser.add_argument("--ckpt_path", type=Path, required=True)
    parser.add_argument("--model", metavar="CLASS", help="the method's class, if it is your own: my_package.Method")
    parser.add_argument(
        "--model.backbone", dest="backbone", metavar="CLASS", help="your own backbone, built with no arguments"
    )
    if command != "test":
        parser.add_argument("--overwrite", action="store_true", help="replace an output that exists")
    if command != "export":
        parser.add_argument("--quiet", action="store_true", help="show no progress")
        parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
        parser.add_argument("--up_axis", choices=get_args(UpAxis), help="of the clouds; the target's by default")
        parser.add_argument(
            "--columns", help="the layout of text and .bin clouds, such as id,x,y,z; the target's by default"
        )
        parser.add_argument("--remove_strays", choices=("true", "false"), help="from clouds; as in training by default")
    return parser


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
        return model.to(getattr(options, "device", "cpu"))
    except (RuntimeError, AssertionError) as error:
        raise SettingError(f"Cannot use the device {options.device}: {error}") from error
