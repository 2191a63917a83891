"""The settings of `fit --start_from`, which may come from its checkpoint, and may name no source."""

import inspect
from typing import Any

from uda_lightning.data import ImageDataModule, PairedDataModule, PointCloudDataModule, SceneDataModule
from uda_lightning.data.files import FileDataModule
from uda_lightning.errors import SettingError, require
from uda_lightning.inference.loading import built_in_method
from uda_lightning.methods import AdaptationModule, ClassMatching
from uda_lightning.runs.parsing import RunConfig, flag_value
from uda_lightning.runs.stored_settings import source_is_gone, stored_arguments
from uda_lightning.training.checkpoint_format import KEY

_OF_ANY_CLOUD = {"num_points": "num_points", "remove_strays": "remove_strays"}
_OF_ANY_CLOUD |= {"up_axis": "target_up_axis", "columns": "target_columns"}
_FROM_PREPROCESSING = {
    "points": _OF_ANY_CLOUD | {"normalize": "normalize", "attributes": "attributes"},
    "scenes": _OF_ANY_CLOUD,  # which take their voxel size and attributes from the checkpoint themselves
    "image": {"size": "image_size", "keep_aspect": "keep_aspect"},
}
_OF_THE_OLD_DATA = {"source", "target", "root", "target_labels", "target_labelled", "oracle", "validate_on_test"}
_OF_THE_OLD_DATA |= {"target_classes"}
_DATA_MODULES = {"points": PointCloudDataModule, "scenes": SceneDataModule, "image": ImageDataModule}
_DEFAULT_ROUNDS = ["--self_training.rounds=5", "--self_training.epochs_per_round=1"]
_MATCHING = ["--trainer.max_epochs=12", "--self_training.rounds=0"]


def _for_other_folders(header: dict[str, Any], path: str) -> dict[str, Any]:
    """Data settings that prepare any folder as the checkpoint's target was, whichever class read that."""
    preprocessing = header.get("preprocessing") or {}
    require(
        preprocessing.get("kind") in _FROM_PREPROCESSING,
        f"{path} was trained on your own Datasets, so it does not know how to prepare others. Give its config too.",
    )
    kind = _DATA_MODULES[preprocessing["kind"]]
    known = {name for base in (kind, FileDataModule, PairedDataModule) for name in inspect.signature(base).parameters}
    stored = (header.get("settings") or {}).get("data", {}).get("init_args") or {}
    arguments = {name: value for name, value in stored.items() if name in known - _OF_THE_OLD_DATA}
    names = _FROM_PREPROCESSING[preprocessing["kind"]]
    arguments |= {
        names[name]: list(value) if isinstance(value, tuple) else value
        for name, value in preprocessing.items()
        if name in names
    }
    return {"class_path": f"uda_lightning.data.{kind.__name__}", "init_args": arguments}


def _can_match_classes(checkpoint: dict[str, Any]) -> bool:
    """Whether it is a built-in image model whose network `ClassMatching` can take over."""
    header = checkpoint[KEY]
    is_for_images = (header.get("preprocessing") or {}).get("kind") == "image"
    has_pyramid = any(name.startswith("network.backbone.pretrained.") for name in checkpoint["state_dict"])
    return bool(
        is_for_images and built_in_method(header["method"]) and not has_pyramid and "features" in header["source"]
    )


def _as_class_matching(header: dict[str, Any]) -> dict[str, Any]:
    shared = inspect.signature(AdaptationModule).parameters
    arguments = {name: value for name, value in header["arguments"].items() if name in shared}
    return header | {"method": ClassMatching.__name__, "arguments": arguments | {"warmup_epochs": 0}}


def _length(stored: dict[str, Any], has_source: bool) -> list[str]:
    """A trained model needs only the phase that learns from the target."""
    if stored.get("self_training", {}).get("rounds"):
        return ["--trainer.max_epochs=0"]
    return [] if has_source else ["--trainer.max_epochs=0", *_DEFAULT_ROUNDS]


def _without_source(given: list[str]) -> list[str]:
    """For configs of the user's own choice, unless they name a source themselves."""
    try:
        RunConfig("fit", given)
    except SettingError:
        given = [*given, "--data.source=[]"]
        self_trains = RunConfig("fit", given).config.self_training.rounds
        return (
            [*given, "--trainer.max_epochs=0"] if self_trains and not flag_value(given, "trainer.max_epochs") else given
        )
    return given


def continued_arguments(checkpoint: dict[str, Any], path: str, given: list[str]) -> list[str]:
    """The whole command line of a new run that starts from a checkpoint.

    A new target without a source, or a source that is no longer there, means adapting without one.
    """
    header, stored = checkpoint[KEY], checkpoint[KEY].get("settings") or {}
    names_source, names_target = (flag_value(given, f"data.{name}") is not None for name in ("source", "target"))
    if any(argument.partition("=")[0] in ("--config", "-c") for argument in given):
        return given if names_source or not names_target else _without_source(given)
    require(names_target or "data" in stored, "Give the target to adapt to as --data.target.")
    has_source = names_source or not (names_target or source_is_gone(stored))
    if names_target:
        header = header | {"settings": stored | {"data": _for_other_folders(header, path)}}
    defaults = ["--trainer.max_steps=-1", "--wandb.enabled=false", "--select_by=last"]
    defaults += [] if has_source else ["--data.source=[]"]
    if not has_source and _can_match_classes(checkpoint):
        header, defaults = _as_class_matching(header), [*defaults, *_MATCHING]
    else:
        defaults += _length(stored, has_source)
    return stored_arguments(checkpoint | {KEY: header}, path, [*defaults, *given], resuming=True)
