"""`adapt` and `load_recipe`: the configs of the command line, from Python."""

import json
import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from os import PathLike
from typing import Any

import lightning as L
import torch
from lightning.pytorch.utilities.seed import isolate_rng
from torch.utils.data import Dataset

from uda_lightning.data import PairedDataModule, Splits
from uda_lightning.errors import require
from uda_lightning.methods import AdaptationModule
from uda_lightning.runs.parsing import RunConfig
from uda_lightning.runs.run import RunResult, plan_run, without_lightnings_advice
from uda_lightning.terminal import quietly
from uda_lightning.training.checkpoint_format import NotPlainError, plain

Place = str | PathLike[str]
Samples = Place | Sequence[Place] | Dataset | Splits
Configs = Place | Sequence[Place]
_GROUPS = ("model", "data", "trainer", "self_training", "wandb", "init_args", "backbone_options")
_SEED_VARIABLES = ("PL_GLOBAL_SEED", "PL_SEED_WORKERS")


@dataclass
class Recipe:
    """What `adapt` would train, as objects for your own Trainer.

    Attributes:
        model: Untrained, with the weights that the recipe's seed gives.
        data: Both domains.
        callbacks: Self-training, if the recipe has it, and the progress bar.
        trainer_options: `max_epochs` and whatever else the configs set for the Trainer.
    """

    model: AdaptationModule
    data: PairedDataModule
    callbacks: list[L.Callback]
    trainer_options: dict[str, Any]


def _flattened(overrides: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in overrides.items():
        if isinstance(value, Mapping) and name.rpartition(".")[2] in _GROUPS and "class_path" not in value:
            yield from _flattened(value, f"{prefix}{name}.")
        else:
            yield f"{prefix}{name}".replace(".init_args.", "."), value


def _are_places(samples: object) -> bool:
    places = samples if isinstance(samples, list | tuple) else [samples]
    return all(isinstance(place, str | PathLike) for place in places)


def _translated(
    source: Samples | None, target: Samples | None, config: Configs, overrides: Mapping[str, Any] | None
) -> tuple[list[str], dict[str, Any]]:
    """The command line that says the same, and by their flags' names the objects that no command line can hold."""
    configs = [config] if isinstance(config, str | PathLike) else config
    domains = {f"data.{name}": given for name, given in (("source", source), ("target", target)) if given is not None}
    objects: dict[str, Any] = {name: given for name, given in domains.items() if not _are_places(given)}
    require(
        not objects or (len(objects) == len(domains) and target is not None),
        "Give both domains as paths, or both as Datasets.",
    )
    arguments = [f"--config={os.fspath(name)}" for name in configs]
    for name, value in [*(dict.fromkeys(objects, "in_memory") or domains).items(), *_flattened(overrides or {})]:
        try:
            value = plain(value)
        except NotPlainError:
            objects[name] = value
        else:
            arguments.append(f"--{name}={value if isinstance(value, str) else json.dumps(value)}")
    return arguments, objects


@contextmanager
def _as_a_guest() -> Iterator[None]:
    """A run seeds every generator and quietens Lightning. The caller's program gets both back as they were."""
    before = {name: os.environ[name] for name in _SEED_VARIABLES if name in os.environ}
    try:
        with isolate_rng(include_cuda=False), without_lightnings_advice():
            yield
    finally:
        for name in _SEED_VARIABLES:
            os.environ.pop(name, None)
        os.environ.update(before)


def adapt(
    source: Samples | None = None,
    target: Samples | None = None,
    config: Configs = (),
    overrides: Mapping[str, Any] | None = None,
    quiet: bool = False,
    start_from: Place | None = None,
    target_labels: Place | None = None,
) -> RunResult:
    """Do all that `uda-lightning fit` does: train, score, predict the target, and write a run folder.

    Args:
        source: The labelled domain: a folder, a list of folders, a Dataset or `Splits`. A benchmark's config has one.
        target: The domain to adapt to, of the same kind.
        config: A recipe such as `points_cpu.yaml`, or a list of configs that apply from left to right.
        overrides: Flags by name, applied last: `{"trainer.max_epochs": 3}` or `{"trainer": {"max_epochs": 3}}`. A value
            may be an object, such as your own `model.backbone` or `trainer.callbacks`.
        quiet: Print nothing but warnings.
        start_from: A checkpoint to start from. It needs no config, and with a new target no source either.
        target_labels: A CSV with the classes of a few target samples, to train on.

    Returns:
        The model, its scores, its predictions for the target, and the run folder.

    Example:
        >>> result = adapt("cad/", "scans/", config="points_cpu.yaml")
        >>> result.predictions.to_csv("out.csv")
    """
    named = {"start_from": start_from, "data.target_labels": target_labels}
    overrides = {name: os.fspath(path) for name, path in named.items() if path is not None} | dict(overrides or {})
    with _as_a_guest(), quietly(quiet):
        return plan_run(*_translated(source, target, config, overrides)).execute(prints_scores=not quiet)


def load_recipe(
    source: Samples | None = None,
    target: Samples | None = None,
    config: Configs = (),
    overrides: Mapping[str, Any] | None = None,
) -> Recipe:
    """The model, data, callbacks and Trainer options that `adapt` would use. The arguments are as for `adapt`.

    Returns:
        Those objects. Nothing has been trained or written.

    Example:
        >>> recipe = load_recipe("cad/", "scans/", config="points_cpu.yaml")
        >>> trainer = L.Trainer(callbacks=recipe.callbacks, **recipe.trainer_options)
        >>> trainer.fit(recipe.model, datamodule=recipe.data)
    """
    with _as_a_guest():
        parsed = RunConfig("fit", *_translated(source, target, config, overrides))
        unused = [name for name in ("ckpt_path", "start_from") if parsed.config[name] is not None]
        unused += ["select_by"] * (parsed.config.select_by != "last") + ["wandb"] * parsed.config.wandb.enabled
        require(not unused, f"These belong to a run, so give them to adapt, or to your Trainer: {', '.join(unused)}.")
        parsed.build()
        if parsed.datamodule.seed is None:
            parsed.datamodule.seed = torch.initial_seed()
    return Recipe(parsed.model, parsed.datamodule, parsed.training_callbacks(), parsed.changed_trainer_options())
