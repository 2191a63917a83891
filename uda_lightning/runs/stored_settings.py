"""The settings that a checkpoint may hand back to the command line.

A checkpoint can come from anyone, and jsonargparse imports whatever class a config names. So only built-in classes
and plain values pass. Anything else, the user must name.
"""

import json
import re
from pathlib import Path
from typing import Any

import uda_lightning.data
from uda_lightning.data import ImageDataModule, PointCloudDataModule, SceneDataModule
from uda_lightning.data.files import FileDataModule
from uda_lightning.errors import CheckpointError, SettingError, some_of
from uda_lightning.inference.loading import built_in_method
from uda_lightning.training.checkpoint_format import KEY

_DATA_CLASSES = {
    f"uda_lightning.data.{name}": kind
    for name, kind in vars(uda_lightning.data).items()
    if isinstance(kind, type) and issubclass(kind, FileDataModule)
}
_OF_FOLDERS = PointCloudDataModule, SceneDataModule, ImageDataModule  # the presets name their domains instead
_FOR_TESTING = ("precision", "enable_progress_bar")
_FOR_RESUMING = (
    *_FOR_TESTING,
    *("max_epochs", "max_steps", "accumulate_grad_batches", "gradient_clip_val", "gradient_clip_algorithm"),
    *(
        "check_val_every_n_epoch",
        "val_check_interval",
        "limit_train_batches",
        "limit_val_batches",
        "limit_test_batches",
    ),
    *("num_sanity_val_steps", "log_every_n_steps", "deterministic", "benchmark"),
    *("accelerator", "strategy", "devices", "num_nodes", "sync_batchnorm", "use_distributed_sampler"),
)
_OBJECTS = ("callbacks", "plugins", "logger")
_WORD = re.compile(r"[\w,-]*")


def _are_ids(value: Any) -> bool:
    """Those of a scene's class, whose name is the user's own text."""
    return all(type(one) is int for one in (value if isinstance(value, list) else [value]))


def _is_plain(value: Any, free_text: bool = False) -> bool:
    """Whether jsonargparse takes this as a value. Text that looks like YAML, or names a file, it may load."""
    if isinstance(value, dict):
        return not {"class_path", "init_args", "dict_kwargs"} & value.keys() and all(
            isinstance(name, str) and (name.isidentifier() or _are_ids(item)) and _is_plain(item, free_text)
            for name, item in value.items()
        )
    if isinstance(value, list):
        return all(_is_plain(item, free_text) for item in value)
    if isinstance(value, str):
        return free_text or bool(_WORD.fullmatch(value))
    return value is None or isinstance(value, int | float)


def with_absolute_paths(settings: dict[str, Any]) -> dict[str, Any]:
    """So that a checkpoint finds its data from any working directory."""
    settings = json.loads(json.dumps(settings))
    kind, arguments = _DATA_CLASSES.get(settings["data"]["class_path"]), settings["data"].get("init_args", {})
    for name in (
        "root",
        "target_labels",
        *(("source", "target") if kind in _OF_FOLDERS else ()),
    ):
        given = arguments.get(name)
        if kind is not None and given is not None:
            paths = [str(Path(path).expanduser().absolute()) for path in ([given] if isinstance(given, str) else given)]
            arguments[name] = paths[0] if isinstance(given, str) else paths
    return settings


def source_is_gone(settings: dict[str, Any]) -> bool:
    """Whether the config names a folder of the user's as its source, and that folder is not here."""
    source = settings["data"].get("init_args", {}).get("source")
    paths = [source] if isinstance(source, str) else source
    is_folder = _DATA_CLASSES.get(settings["data"]["class_path"]) in _OF_FOLDERS
    return is_folder and not (paths and all(Path(path).expanduser().exists() for path in paths))


def data_places(settings: Any) -> list[Any]:
    return [_lookup(settings, f"data.init_args.{name}") for name in ("source", "target", "root")]


def _model_settings(header: dict[str, Any], names_model: bool) -> dict[str, Any] | None:
    arguments = {name: value for name, value in header["arguments"].items() if name != "num_classes"}
    backbone, options = arguments.get("backbone", "dgcnn"), arguments.get("backbone_options")
    others = {name: value for name, value in arguments.items() if name not in ("backbone", "backbone_options")}
    is_name = isinstance(backbone, str) and re.fullmatch(r"[\w.-]+", backbone) and not Path(backbone).is_file()
    if not (
        is_name and _is_plain(others) and (options is None or (isinstance(options, dict) and _is_plain(options, True)))
    ):
        return None
    method = built_in_method(header["method"])
    if method is None and not names_model:
        return None
    return {"init_args": arguments} | ({} if method is None else {"class_path": f"uda_lightning.{method.__name__}"})


def stored_arguments(checkpoint: dict[str, Any], path: str, given: list[str], resuming: bool) -> list[str]:
    """The command line for a checkpoint: its own settings first, so that whatever the user gives comes on top."""
    header = checkpoint[KEY]
    stored = header.get("settings") or {}
    try:
        settings, left_out = _safe_settings(
            stored, resuming, continues_tracking=(Path(path).parent.parent / "wandb").is_dir()
        )
    except (AttributeError, TypeError) as error:
        raise CheckpointError(f"{path} is damaged: its settings cannot be read.") from error

    flags = {argument.partition("=")[0]: place for place, argument in enumerate(given) if argument.startswith("-")}
    first: list[str] = []
    if "--model" in flags and built_in_method(header["method"]) is None:  # the class must be known before its arguments
        first = given[flags["--model"] :][: 1 if "=" in given[flags["--model"]] else 2]
    model = _model_settings(header, names_model=bool(first))
    if model is None:
        left_out.append(f"method ({header['method']})")
    else:
        settings["model"] = model
    left_out += [name for name in header["objects"] if not any(flag.endswith(f".{name}") for flag in flags)]
    if "--data" in flags:
        left_out = [name for name in left_out if name != "data"]
    if left_out and not {"--config", "-c"} & flags.keys():
        raise CheckpointError(
            f"{path} cannot supply its run's {some_of(left_out)}: only built-in classes are taken from a checkpoint. "
            "If you trust the run, name them yourself: add --config with its config.yaml, or --model for a method."
        )
    return [*first, f"--config={json.dumps(settings)}", *given]


def _safe_settings(
    stored: dict[str, Any], resuming: bool, continues_tracking: bool
) -> tuple[dict[str, Any], list[str]]:
    settings: dict[str, Any] = {}
    left_out = []
    data = stored.get("data", {})
    if data.get("class_path") in _DATA_CLASSES and _is_plain(data.get("init_args"), free_text=True):
        # No argument is a class. A test needs no table of given labels, since the checkpoint knows their samples.
        arguments = {name: value for name, value in data["init_args"].items() if resuming or name != "target_labels"}
        settings["data"] = {"class_path": data["class_path"], "init_args": arguments}
    else:
        left_out.append("data")
    trainer = stored.get("trainer", {})
    names = [name for name in (_FOR_RESUMING if resuming else _FOR_TESTING) if name in trainer]
    settings["trainer"] = {name: trainer[name] for name in names if _is_plain(trainer[name])}
    left_out += [f"trainer.{name}" for name in names if name not in settings["trainer"]]
    if resuming:
        left_out += [f"trainer.{name}" for name in _OBJECTS if trainer.get(name) not in (None, True, False, [])]
        # A bare checkpoint from someone else must not switch on uploads.
        for name in (
            "seed_everything",
            "select_by",
            "report",
            "self_training",
            *(["wandb"] if continues_tracking else []),
        ):
            is_group = name in ("self_training", "wandb")
            if (
                name in stored
                and isinstance(stored[name], dict) == is_group
                and _is_plain(stored[name], name == "wandb")
            ):
                settings[name] = stored[name]
    return settings, left_out


def refuse_changes(checkpoint: dict[str, Any], settings: dict[str, Any], fixed: tuple[str, ...], advice: str) -> None:
    """A checkpoint's state would override these settings, and a flag must never be ignored."""
    header = checkpoint[KEY]
    model, stored = settings["model"], header.get("settings") or {}
    changed = []
    if model["class_path"].rpartition(".")[2] != header["method"].rpartition(".")[2]:
        changed.append(f"model ({header['method']})")
    else:
        changed += [
            f"model.{name} ({header['arguments'][name]})"
            for name, value in model.get("init_args", {}).items()
            if name in header["arguments"] and header["arguments"][name] != value and name != "compile"
        ]
    for name in fixed:
        before, after = _lookup(stored, name), _lookup(settings, name)
        if stored and before != after:
            changed.append(f"{name} ({before})")
    if changed:
        raise SettingError(f"These are fixed by the checkpoint and cannot be changed: {some_of(changed)}. {advice}")


def _lookup(settings: Any, dotted: str) -> Any:
    for name in dotted.split("."):
        settings = settings.get(name) if isinstance(settings, dict) else None
    return settings
