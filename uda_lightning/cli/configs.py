"""Finds bundled configs by their bare names."""

import difflib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from uda_lightning.data.catalog import read_lines
from uda_lightning.errors import SettingError

BUNDLED = Path(__file__).parent.parent / "configs"


def bundled_names() -> list[str]:
    paths = sorted(BUNDLED.rglob("*.yaml"), key=lambda path: (len(path.parts), path))
    return [path.relative_to(BUNDLED).as_posix() for path in paths]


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
        config = yaml.safe_load("\n".join(read_lines(path)))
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


def resolve_configs(arguments: list[str]) -> list[str]:
    """The arguments with each config's content in place of its name, so that all are read the same way."""
    return [
        flag if name is None else f"--config={name if name.startswith('{') else yaml.safe_dump(read_config(name))}"
        for flag, name in _joined(arguments)
    ]
