"""A suite's jobs: every combination of its scenarios, methods, settings and seeds."""

import hashlib
import json
import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from pathlib import Path
from typing import Any

import yaml

from uda_lightning.errors import SettingError, require, some_of
from uda_lightning.methods import METHODS
from uda_lightning.runs.parsing import RunConfig
from uda_lightning.runs.stored_settings import with_absolute_paths

_SUITE_KEYS = ("arguments", "scenarios", "methods", "settings", "seeds", "score", "label_free_score", "published")
_BASELINE = {"SourceOnly": "--config method/source_only.yaml"}


@dataclass(frozen=True)
class Job:
    scenario: str
    method: str
    setting: str
    seed: int
    arguments: list[str]

    @property
    def row(self) -> str:
        return f"{self.method} {self.setting}".strip()

    def __str__(self) -> str:
        return f"{self.scenario} {self.row} seed {self.seed}".strip()

    @cached_property
    def settings(self) -> dict[str, Any]:
        return with_absolute_paths(RunConfig("benchmark", self.arguments).settings())

    def folder(self, output: Path) -> Path:
        """Named by the resolved config, so a run is reused exactly when nothing about it has changed."""
        digest = hashlib.sha256(json.dumps(self.settings, sort_keys=True).encode()).hexdigest()[:12]
        return output / "runs" / f"{self.settings['model']['class_path'].rpartition('.')[2]}-{digest}"

    def files(self, output: Path, name: str) -> list[Path]:
        """That file of each of its runs, oldest first. A run that was resumed with other settings is no longer one."""
        found = []
        for config in sorted(self.folder(output).glob("*/config.yaml")):
            settings = yaml.safe_load(config.read_text(encoding="utf-8"))
            settings["trainer"]["default_root_dir"] = self.settings["trainer"]["default_root_dir"]
            if settings == self.settings and (config.parent / name).exists():
                found.append(config.parent / name)
        return found


def _axis(suite: dict[str, Any], key: str) -> dict[str, str]:
    entries = suite.get(key) or {"": ""}
    if key == "methods" and isinstance(entries, list):
        unknown = [name for name in entries if name not in METHODS]
        require(not unknown, f"The suite lists {some_of(unknown)}; the built-in methods are {some_of(METHODS, 30)}.")
        entries = {METHODS[name].__name__: f"--config method/{name}.yaml" for name in entries}
    require(
        isinstance(entries, dict) and all(isinstance(value, str | None) for value in entries.values()),
        f"The suite's {key} must map each name to a line of fit arguments.",
    )
    return {str(name): value or "" for name, value in entries.items()}


def _picked(entries: dict[str, str], names: Sequence[str], kind: str) -> dict[str, str]:
    names = [name if name in entries else name.replace("->", "→") for name in names]
    unknown = [name for name in names if name not in entries]
    require(not unknown, f"The suite has no {kind} {some_of(unknown)}. It has {some_of(entries, 40)}.")
    return {name: entries[name] for name in names} or entries


def narrowed(
    suite: dict[str, Any], scenarios: Sequence[str], methods: Sequence[str], seeds: Sequence[int]
) -> dict[str, Any]:
    """Only those parts of a suite, where any are named. A method given as `NAME=ARGUMENTS` is added to it."""
    suite = {**suite, "seeds": list(seeds)} if seeds else dict(suite)
    if scenarios:
        suite["scenarios"] = _picked(_axis(suite, "scenarios"), scenarios, "scenario")
    if methods:
        known, names = _BASELINE | _axis(suite, "methods"), []
        for method in methods:
            name, defines, arguments = (method, "", "") if method in known else method.partition("=")
            known |= {name: arguments} if defines else {}
            names.append(name)
        suite["methods"] = _picked(known, [*_BASELINE, *names], "method")
    # A published mean is over all scenarios.
    suite["published"] = {
        method: {name: value for name, value in figures.items() if not scenarios or name in suite["scenarios"]}
        for method, figures in (suite.get("published") or {}).items()
        if not methods or method in suite["methods"]
    }
    return suite


def _words(line: str) -> list[str]:
    """Split as a shell does, except that a backslash is an ordinary letter, as it is in a Windows path."""
    words = shlex.shlex(line, posix=True)
    words.whitespace_split, words.escape, words.commenters = True, "", ""
    try:
        return list(words)
    except ValueError as error:
        raise SettingError(f"A line of the suite has a quote that is never closed: {line.strip()}") from error


def jobs_of(suite: dict[str, Any], extra: list[str]) -> list[Job]:
    unknown = [key for key in suite if key not in _SUITE_KEYS]
    require(not unknown, f"A suite has no key {some_of(unknown)}. It has {some_of(_SUITE_KEYS, 10)}.")
    require(suite.get("scenarios") and suite.get("methods"), "A suite needs scenarios and methods.")
    seeds = suite.get("seeds", [0])
    require(
        isinstance(seeds, list) and all(isinstance(seed, int) for seed in seeds), "seeds must be a list of integers."
    )
    scenarios, methods, settings = (
        _axis(suite, "scenarios"),
        _BASELINE | _axis(suite, "methods"),
        _axis(suite, "settings"),
    )
    return [
        Job(
            scenario,
            method,
            setting,
            seed,
            [
                *_words(f"{suite.get('arguments', '')} {scenarios[scenario]} {methods[method]} {settings[setting]}"),
                *("--data.validate_on_test=true", f"--seed_everything={seed}", *extra),
            ],
        )
        for seed, scenario, setting, method in product(dict.fromkeys(seeds), scenarios, settings, methods)
    ]
