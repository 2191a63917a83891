"""The LightningCLI: from arguments to a model, data and trainer settings."""

import re
from argparse import ArgumentError, ArgumentParser
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Literal

import yaml
from lightning.pytorch.cli import LightningArgumentParser, LightningCLI

from uda_lightning.callbacks import SelfTraining
from uda_lightning.cli.configs import resolve_configs
from uda_lightning.cli.tracking import WandbOptions
from uda_lightning.data import PairedDataModule
from uda_lightning.errors import SettingError, require
from uda_lightning.methods import AdaptationModule
from uda_lightning.methods.checkpoint_format import KEY
from uda_lightning.networks.image_backbones import without_pretrained_weights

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


@dataclass
class RunOptions:
    """What a run does beside training.

    Args:
        ckpt_path: The checkpoint to resume, test or self-train.
        start_from: A checkpoint of any method whose network a new run starts with.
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


class AdaptationCLI(LightningCLI):
    """Parses only. `build` makes the objects, so that a command can first look at, or refuse, the settings."""

    def __init__(self, command: str, arguments: list[str]) -> None:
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

    def instantiate_classes(self) -> None:
        pass

    def settings(self) -> dict[str, Any]:
        """The resolved config as plain values."""
        settings = yaml.safe_load(self.parser.dump(self.config, skip_none=False))
        return {name: value for name, value in settings.items() if name not in ("ckpt_path", "config")}

    def build(self, checkpoint: dict[str, Any] | None = None) -> None:
        """With a checkpoint, no pretrained weights are fetched, and the data must have its classes."""
        with nullcontext() if checkpoint is None else without_pretrained_weights():
            self.config_init = self.parser.instantiate_classes(self.config)
        self.datamodule, self.model = self.config_init["data"], self.config_init["model"]
        if checkpoint is not None:
            trained, found = checkpoint[KEY]["class_names"], self.datamodule.class_names
            require(found == trained, f"The checkpoint has the classes {trained}, but the data have {found}.")

    def trainer_objects(self, name: str) -> list[Any]:
        """The user's own callbacks, loggers or plugins."""
        given = self.config_init.trainer[name]
        return [] if given is None or isinstance(given, bool) else list(given) if isinstance(given, list) else [given]
