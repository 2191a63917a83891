"""The `test` command: on a run's data, or on a table of labelled files."""

import json
from pathlib import Path

from uda_lightning.cli.checkpoint_options import checkpoint_parser, load_model
from uda_lightning.cli.parsing import AdaptationCLI, flag_value
from uda_lightning.cli.run import evaluation_of
from uda_lightning.cli.stored_settings import refuse_changes, stored_arguments
from uda_lightning.errors import require
from uda_lightning.inference.labelled_sample import score_labelled_sample
from uda_lightning.inference.loading import read_checkpoint
from uda_lightning.methods.checkpoint_format import KEY

_ONLY_FOR_TRAINING = ("--self_training", "--wandb", "--select_by", "--start_from", "--report", "--trainer.max_")


def test(arguments: list[str]) -> int:
    if any(argument.partition("=")[0] == "--labels" for argument in arguments):
        return _test_on_labels(arguments)
    path = flag_value(arguments, "ckpt_path")
    if path is None:
        require({"-h", "--help"} & set(arguments), "Give the checkpoint to test as --ckpt_path.")
        print("To score a CSV of labelled files instead, see: uda-lightning test --labels FILE --help\n")
        AdaptationCLI("test", arguments)
    assert path is not None
    checkpoint = read_checkpoint(path)
    cli = AdaptationCLI("test", stored_arguments(checkpoint, path, arguments, resuming=False))
    refuse_changes(checkpoint, cli.settings(), (), "A test uses the model as it was trained.")
    training_only = [flag for flag in arguments if flag.startswith(_ONLY_FOR_TRAINING)]
    require(not training_only, f"These have no meaning in a test: {' '.join(training_only)}")
    cli.build(checkpoint)
    cli.model.on_load_checkpoint(checkpoint)
    cli.model.load_state_dict(checkpoint["state_dict"])
    trainer = cli.instantiate_trainer(logger=cli.trainer_objects("logger") or False, enable_checkpointing=False)
    trainer.test(cli.model, datamodule=cli.datamodule, verbose=False)
    if trainer.is_global_zero:
        oracle = bool(checkpoint[KEY].get("oracle"))
        print(json.dumps({**evaluation_of(trainer).scores, "oracle": oracle}, indent=2))
    return 0


def _test_on_labels(arguments: list[str]) -> int:
    parser = checkpoint_parser(
        "test", "Score a checkpoint on target files that you labelled. Nothing is trained or chosen by them."
    )
    parser.add_argument("--labels", type=Path, required=True, help="a CSV with the columns path and class")
    parser.add_argument("--input", type=Path, help="the folder that its paths count from; its own by default")
    options = parser.parse_args(arguments)
    score = score_labelled_sample(load_model(options), options.labels, options.input)
    summary = {
        "target_accuracy": score.accuracy,
        "interval_95": score.interval,
        "correct": score.correct,
        "total": score.total,
    }
    print(json.dumps(summary, indent=2))
    return 0
