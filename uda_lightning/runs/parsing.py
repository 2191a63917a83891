"""The LightningCLI: from arguments to a model, data and trainer settings."""

import inspect
import pkgutil
import re
from argparse import ArgumentError, ArgumentParser
from collections.abc import Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from functools import reduce
from typing import Any, Literal

import lightning as L
import yaml
from jsonargparse import Namespace
from lightning.pytorch.callbacks import ProgressBar
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from uda_lightning.callbacks import RunProgress, SelfTraining
from uda_lightning.data import PairedDataModule
from uda_lightning.data.in_memory import for_datasets
from uda_lightning.errors import SettingError, require, some_of
from uda_lightning.methods import AdaptationModule
from uda_lightning.networks.image_backbones import fixed_input_size, without_pretrained_weights
from uda_lightning.runs.configs import resolve_configs
from uda_lightning.runs.tracking import WandbOptions
from uda_lightning.terminal import quietly
from uda_lightning.training.checkpoint_format import KEY

SelectBy = Literal[
    "last",
    "information",
    "nuclear_norm",
    "source_accuracy",
    "target_accuracy",
    "target_balanced_accuracy",
    "target_miou",
]
# jsonargparse buries the cause in an account of every type that it tried.
_PARSER_NOISE = re.compile(
    r"[\s-]*($|Does not validate|Subtypes:|Errors:|Expected a <class 'NoneType'>|Given value|Problem with given)"
)
_DOMAIN_KEYS = ("data.init_args.source", "data.init_args.target")


@dataclass
class RunOptions:
    """What a run does beside training.

    Args:
        ckpt_path: The checkpoint to resume, test or self-train.
        start_from: A checkpoint of any method whose network a new run starts with. Without a config, it also gives
            the settings, and with a new target and no source, the model is adapted without one.
        select_by: The validation score that chooses the checkpoint. A target score makes the run an oracle.
        report: Write report.html.
    """

    ckpt_path: str | None = None
    start_from: str | None = None
    select_by: SelectBy = "last"
    report: bool = True


def flag_value(arguments: list[str], name: str) -> str | None:
    """One flag's value, for a command that needs it before it can parse the rest."""
    finder = ArgumentParser(add_help=False, allow_abbrev=False)
    finder.add_argument(f"--{name}")
    return vars(finder.parse_known_args(arguments)[0])[name]


def _long_name(flag: str) -> str:
    return re.sub(r"^(model|data)\.", r"\1.init_args.", flag)


class RunConfig(LightningCLI):
    """Parses only. `build` makes the objects, so that a command can first look at, or refuse, the settings.

    `objects` are values from Python that take the place of flags, by those flags' names.
    """

    def __init__(self, command: str, arguments: list[str], objects: Mapping[str, Any] | None = None) -> None:
        self.objects = {_long_name(name): value for name, value in (objects or {}).items()}
        given = [self.objects.pop(key, None) for key in _DOMAIN_KEYS]
        self.datasets = [] if given[1] is None else given
        arguments = resolve_configs(arguments)
        require(
            any(argument.startswith(("--config=", "--model", "-h", "--help", "--data.help")) for argument in arguments),
            f"Give a recipe, as in: uda-lightning {command} --config points.yaml --data.source A --data.target B",
        )
        super().__init__(
            AdaptationModule,
            PairedDataModule,
            subclass_mode_model=True,
            subclass_mode_data=True,
            save_config_callback=None,
            seed_everything_default=0,
            trainer_defaults={"enable_model_summary": False},
            parser_kwargs={"prog": f"uda-lightning {command}", "exit_on_error": False},
            args=arguments,
            run=False,
            auto_configure_optimizers=False,
            load_from_checkpoint_support=False,
        )

    def add_arguments_to_parser(self, parser: LightningArgumentParser) -> None:
        parser.add_class_arguments(RunOptions, instantiate=False)
        parser.add_class_arguments(SelfTraining, "self_training")
        parser.set_defaults({"self_training.rounds": 0})
        parser.add_class_arguments(WandbOptions, "wandb")
        parser.link_arguments("data.num_classes", "model.init_args.num_classes", apply_on="instantiate")

    def parse_arguments(self, parser: LightningArgumentParser, args: Any) -> None:
        try:
            self.config = parser.parse_args(args)
        except ArgumentError as error:
            message = "\n".join(line for line in str(error).splitlines() if not _PARSER_NOISE.match(line))
            if re.search(r"required: .*(source|target)|data\.init_args\.(source|target)\b", message):
                message += "\nGive both folders: --data.source A --data.target B"
            raise SettingError(message) from None
        self._size_the_backbone()
        self._keep_pose()
        unknown = [name for name in self.objects if name not in self.config]
        require(not unknown, f"There is no setting called {some_of(unknown).replace('init_args.', '')}.")

    def _size_the_backbone(self) -> None:
        """A vision transformer is built for one size, so it must know `--data.image_size`."""
        size, name = self.config.get("data.init_args.image_size"), self.config.get("model.init_args.backbone")
        if size and isinstance(name, str) and (own_size := fixed_input_size(name)):
            options = self.config.get("model.init_args.backbone_options") or {}
            if size != (options.get("image_size") or own_size):
                self.config["model.init_args.backbone_options"] = {**options, "image_size": size}

    def _keep_pose(self) -> None:
        """Whoever turns off rotation or scaling wants the network to see what a recipe's canonical pose would hide."""
        rotates, normalize = (self.config.get(f"data.init_args.{name}") for name in ("rotate", "normalize"))
        if self.config.get("model.init_args.canonical_pose") and (rotates is False or normalize in ("centre", "none")):
            self.config["model.init_args.canonical_pose"] = False

    def instantiate_classes(self) -> None:
        pass

    @property
    def is_quiet(self) -> bool:
        return self.config.trainer.enable_progress_bar is False

    def settings(self) -> dict[str, Any]:
        """The resolved config as plain values. An object is named in words that no later `fit` could take for it."""
        settings = yaml.safe_load(self.parser.dump(self.config, skip_none=False))
        for name, value in self.objects.items():
            *path, last = name.split(".")
            reduce(dict.__getitem__, path, settings)[last] = f"(a {type(value).__name__} from Python)"
        if self.datasets:
            kind, arguments = self._for_datasets()
            settings["data"] = {"class_path": f"uda_lightning.data.{kind.__name__}", "init_args": arguments}
        return {name: value for name, value in settings.items() if name not in ("ckpt_path", "config")}

    def _for_datasets(self) -> tuple[type[PairedDataModule], dict[str, Any]]:
        data = self.config.data
        return for_datasets(pkgutil.resolve_name(data.class_path), data.init_args.as_dict())

    def build_data(self) -> PairedDataModule:
        if self.datasets:
            kind, arguments = self._for_datasets()
            return kind(*self.datasets, **arguments)
        parser = LightningArgumentParser()
        parser.add_subclass_arguments(PairedDataModule, "data")
        return parser.instantiate_classes(Namespace(data=self.config.data)).data

    def build(self, checkpoint: dict[str, Any] | None = None) -> None:
        """With a checkpoint, no pretrained weights are fetched, and the data must have its classes."""
        config, self.datamodule = self.config.clone(), self.build_data()
        if checkpoint is not None:
            self.datamodule.stand_in_for_source(checkpoint[KEY]["class_names"], checkpoint[KEY]["source"])
            self.datamodule.keep_inputs_of(checkpoint[KEY].get("preprocessing") or {})
        with quietly(self.is_quiet):
            attributes = self.datamodule.num_attributes
        if attributes and isinstance(config.get("model.init_args.backbone"), str):
            options = config.get("model.init_args.backbone_options") or {}
            config["model.init_args.backbone_options"] = {**options, "attributes": attributes}
        for name, value in {**self.objects, "data": self.datamodule}.items():
            config[name] = value
        with nullcontext() if checkpoint is None else without_pretrained_weights(), quietly(self.is_quiet):
            self.config_init = self.parser.instantiate_classes(config)
        self.model = self.config_init["model"]
        if checkpoint is not None:
            trained, found = checkpoint[KEY]["class_names"], self.class_names
            added = self.datamodule.added_classes if self.config.start_from else []
            require(
                [name for name in found if name in trained or name not in added] == trained,
                f"The checkpoint has the classes {trained}, but the data have {found}.",
            )

    @property
    def class_names(self) -> list[str]:
        return self.datamodule.class_names or self.model.class_names

    def progress_bars(self) -> list[L.Callback]:
        """Ours, unless the user has one or wants none."""
        has_own = any(isinstance(callback, ProgressBar) for callback in self.trainer_objects("callbacks"))
        return [] if has_own or self.is_quiet else [RunProgress()]

    def training_callbacks(self) -> list[L.Callback]:
        rounds = [self.config_init.self_training] if self.config.self_training.rounds else []
        return [*self.trainer_objects("callbacks"), *rounds, *self.progress_bars()]

    def changed_trainer_options(self) -> dict[str, Any]:
        defaults = inspect.signature(L.Trainer).parameters
        options = {name: value for name, value in vars(self.config_init.trainer).items() if name != "callbacks"}
        return {name: value for name, value in options.items() if value != defaults[name].default}

    def trainer_objects(self, name: str) -> list[Any]:
        """The user's own callbacks, loggers or plugins."""
        given = self.config_init.trainer[name]
        return [] if given is None or isinstance(given, bool) else list(given) if isinstance(given, list) else [given]
