"""Finds configs, bundled ones by their bare names, and turns them into arguments for the parser."""

import difflib
import json
from collections.abc import Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import yaml

from uda_lightning.configs import BUNDLED, bundled_names
from uda_lightning.data.catalog import read_lines
from uda_lightning.errors import SettingError, require
from uda_lightning.methods.extras import Extras


class _StrictLoader(yaml.SafeLoader):
    """PyYAML would keep the second of two equal keys, and drop the first with all that is under it."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        lines: dict[str, int] = {}
        for key, _ in node.value:
            name, line = str(key.value), key.start_mark.line + 1
            if name in lines:
                raise yaml.YAMLError(f"{name} is set on line {lines[name]} and again on line {line}. Join the two.")
            lines[name] = line
        return super().construct_mapping(node, deep)

    def flatten_mapping(self, node: yaml.MappingNode) -> None:
        super().flatten_mapping(node)
        # What `<<` brings in may be overridden, so only the last of each name is left for a later look at this node.
        node.value = list({str(pair[0].value): pair for pair in node.value}.values())


def find_config(name: str) -> Path:
    """A file of the user's own wins over a bundled one of the same name."""
    for path in (Path(name).expanduser(), BUNDLED / name, BUNDLED / f"{name}.yaml"):
        if path.is_file():
            return path
    close = difflib.get_close_matches(name, bundled_names(), n=1)
    advice = f"Did you mean {close[0]}?" if close else "`uda-lightning --help` lists the bundled ones."
    raise SettingError(f"The config {name} is neither a file nor bundled. {advice}")


def read_config(name: str) -> dict[str, Any]:
    path = find_config(name)
    try:
        config = yaml.load("\n".join(read_lines(path)), _StrictLoader)
    except yaml.YAMLError as error:
        raise SettingError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(config, dict):
        raise SettingError(f"{path} holds no settings.")
    return config


def _joined(arguments: list[str]) -> Iterator[tuple[str, str | None]]:
    remaining = iter(arguments)
    for argument in remaining:
        if argument in ("--config", "-c"):
            yield "--config", next(remaining, "")
        elif argument.startswith("--config="):
            yield "--config", argument.partition("=")[2]
        else:
            yield argument, None


def _take_backbone_options(config: dict[str, Any]) -> dict[str, Any]:
    """The parser would put a config's dict in the place of an earlier one, where it merges a flag into it."""
    model = config.get("model")
    for section in (model, model.get("init_args")) if isinstance(model, dict) else ():
        if isinstance(section, dict) and isinstance(section.get("backbone_options"), dict):
            return section.pop("backbone_options")
    return {}


def _without_extras(config: dict[str, Any]) -> dict[str, Any]:
    """The config on top of settings that turn off every part that a recipe adds to its method."""
    model, rounds = config.get("model", {}), config.get("self_training", {})
    model = {"class_path": model} if isinstance(model, str) else model
    is_long_form = not model or model.keys() & {"class_path", "init_args"}
    model = model if is_long_form else {"init_args": model}
    arguments = asdict(Extras()) | model.get("init_args", {})
    return config | {"model": model | {"init_args": arguments}, "self_training": {"rounds": 0} | rounds}


def _arguments_of(name: str) -> Iterator[str]:
    config = read_config(name)
    keeps_extras = config.pop("recipe_extras", True)
    require(isinstance(keeps_extras, bool), f"recipe_extras in {name} must be true or false.")
    options = _take_backbone_options(config)
    yield f"--config={yaml.safe_dump(config if keeps_extras else _without_extras(config))}"
    for option, value in options.items():
        yield f"--model.backbone_options.{option}={value if isinstance(value, str) else json.dumps(value)}"


def resolve_configs(arguments: list[str]) -> list[str]:
    """The arguments with each config's content in place of its name, so that all are read the same way."""
    resolved: list[str] = []
    for flag, name in _joined(arguments):
        resolved += [flag] if name is None else [f"--config={name}"] if name.startswith("{") else _arguments_of(name)
    return resolved
