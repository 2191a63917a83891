"""The `fit` and `self-train` commands."""

from uda_lightning.cli.allocator import keep_freed_memory
from uda_lightning.errors import require
from uda_lightning.inference.loading import read_checkpoint
from uda_lightning.runs.parsing import RunConfig, flag_value
from uda_lightning.runs.run import Run, plan_run
from uda_lightning.runs.stored_settings import stored_arguments
from uda_lightning.terminal import say

_FIT_HELP = """\
Adapt a model from a labelled source to an unlabelled target:

  uda-lightning fit --config points_cpu.yaml --data.source cad/ --data.target scans/

The run's folder, under runs/, gets predictions.csv, report.html and the checkpoint.

  --config NAME                A recipe: points.yaml, segmentation.yaml or images.yaml, each also with _cpu.
                               Repeat it to add an overlay, such as method/source_only.yaml or wandb.yaml.
  --data.source FOLDER         The labelled samples, in a folder for each class.
  --data.target FOLDER         The samples to adapt to. Any labels are used only to score.
  --data.target_up_axis AXIS   For clouds that are not stored with z up. There is --data.source_up_axis too.
  --data.target_columns NAMES  The layout of text and .bin clouds, such as id,x,y,z. There is --data.source_columns too.
  --data.unknown_classes true  The target may hold classes that the source lacks. They are predicted as unknown.
  --data.batch_size N          Samples of each domain in a step.
  --model.backbone NAME        edge_pyramid, dgcnn, pointnet, or any model that timm lists.
  --trainer.max_epochs N       The method's epochs. Self-training follows them.
  --trainer.devices N          How many GPUs to use; all by default.
  --trainer.default_root_dir FOLDER
                               Where run folders go.
  --seed_everything N          The seed; 0 by default.
  --data.target_labels CSV     Train on these few target labels too. `uda-lightning suggest` chooses them.
  --start_from FILE            Start from a checkpoint. It needs no config, and with a new --data.target no source.
  --ckpt_path FILE             Resume a run from its last.ckpt.
  --quiet                      Show no progress.

--help_all lists every option, --model.help PTSFA and --data.help PointCloudDataModule list those of a class, and
--print_config shows what the configs and flags add up to."""

_SELF_TRAIN_HELP = """\
Self-train a finished run's model on its target, in a new run:

  uda-lightning self-train --ckpt_path runs/RUN/checkpoints/last.ckpt --self_training.rounds 6

  --ckpt_path FILE                    The finished run's checkpoint, which also gives the data and the settings.
  --self_training.rounds N            How many times the target is labelled; 10 by default.
  --self_training.epochs_per_round N  The epochs between labellings.
  --self_training.threshold P         The confidence that a label needs.
  --quiet                             Show no progress.

--help_all lists every option."""


def shows_help(command: str, arguments: list[str], text: str) -> bool:
    """The parser's own help runs to hundreds of lines, so it is kept for `--help_all`."""
    if "--help_all" in arguments:
        RunConfig(command, ["--help"])  # which exits
    if asked := bool({"-h", "--help"} & set(arguments)):
        say(text)
    return asked


def fit(arguments: list[str]) -> int:
    if not shows_help("fit", arguments, _FIT_HELP):
        keep_freed_memory()
        plan_run(arguments).execute()
    return 0


def self_train(arguments: list[str]) -> int:
    """A fit with no adaptation epochs, on the data and the network of a finished run."""
    if shows_help("self-train", arguments, _SELF_TRAIN_HELP):
        return 0
    path = flag_value(arguments, "ckpt_path") or ""
    require(path, "Give the finished run's checkpoint as --ckpt_path.")
    require(
        flag_value(arguments, "trainer.max_epochs") is None,
        "Set the length with --self_training.rounds and .epochs_per_round.",
    )
    defaults = ["--trainer.max_steps=-1", "--self_training.rounds=10", "--wandb.enabled=false"]
    stored = stored_arguments(read_checkpoint(path), path, [*defaults, *arguments], resuming=True)
    # The run's own config.yaml may be among the arguments, so its length of training is overridden last.
    parsed = RunConfig("self-train", [*stored, "--trainer.max_epochs=0", f"--start_from={path}"])
    require(parsed.config.self_training.rounds > 0, "Set --self_training.rounds to 1 or more.")
    keep_freed_memory()
    Run(parsed).execute()
    return 0
