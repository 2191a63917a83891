"""The `test` command: on a run's data, or on a table of labelled files."""

import json
from argparse import Namespace

from uda_lightning.cli.models import load_model
from uda_lightning.cli.training import run_arguments
from uda_lightning.errors import require
from uda_lightning.evaluation.decisions import FEWEST_ANSWERED, Threshold
from uda_lightning.evaluation.findings import copy_warnings
from uda_lightning.inference.labelled_sample import score_labels
from uda_lightning.inference.loading import read_checkpoint
from uda_lightning.runs.folder import scores_of
from uda_lightning.runs.parsing import RunConfig, flag_value
from uda_lightning.runs.run import evaluation_of
from uda_lightning.runs.stored_settings import refuse_changes, source_is_gone, stored_arguments
from uda_lightning.terminal import say

_ONLY_FOR_TRAINING = ("--self_training", "--wandb", "--select_by", "--start_from", "--report", "--trainer.max_")


def test(options: Namespace) -> int:
    if "labels" in options:
        return _test_on_labels(options)
    arguments = run_arguments("test", options)
    path = flag_value(arguments, "ckpt_path") or ""
    require(path, "Give the checkpoint to test as --ckpt_path.")
    training_only = [flag for flag in arguments if flag.startswith(_ONLY_FOR_TRAINING)]
    require(not training_only, f"These have no meaning in a test: {' '.join(training_only)}")
    checkpoint = read_checkpoint(path)
    stored = stored_arguments(checkpoint, path, arguments, resuming=False)
    parsed = RunConfig("test", stored)
    refuse_changes(checkpoint, parsed.settings(), (), "A test uses the model as it was trained.")
    if flag_value(arguments, "data.source") is None and source_is_gone(parsed.settings()):
        say("The run's source is not here, so only the target is scored.", to_errors=True)
        parsed = RunConfig("test", [*stored, "--data.source=[]", "--data.oracle=false"])
    parsed.build(checkpoint)
    model, data = parsed.model, parsed.datamodule
    model.on_load_checkpoint(checkpoint)
    model.load_state_dict(checkpoint["state_dict"])
    data.prepare_target_as(model.preprocessing or {})
    trainer = parsed.instantiate_trainer(
        logger=parsed.trainer_objects("logger") or False,
        callbacks=[*parsed.trainer_objects("callbacks"), *parsed.progress_bars()],
        enable_checkpointing=False,
    )
    trainer.test(model, datamodule=data, verbose=False)
    if trainer.is_global_zero:
        scores = scores_of(evaluation_of(trainer), data, model.source_summary)
        for warning in copy_warnings(scores.get("copies_of_source")):
            say(warning, to_errors=True)
        say(json.dumps({**scores, "oracle": model.is_oracle, "target_labels_used": model.target_labels_used}, indent=2))
    return 0


def _advice(found: Threshold | None, accuracy: float) -> str:
    if found is None:
        return f"No --min_confidence reaches {accuracy:.1%} on {FEWEST_ANSWERED} or more of these files."
    low, high = found.interval_95
    return (
        f"--min_confidence {found.min_confidence} answers {found.share_answered:.0%} of these files, with an accuracy "
        f"of {found.accuracy:.1%} ({low:.0%} to {high:.0%}). It was chosen on them, so expect a little less on others."
    )


def _test_on_labels(options: Namespace) -> int:
    require(options.accuracy is None or 0 < options.accuracy <= 1, "--accuracy is a share up to 1, such as 0.9.")
    score = score_labels(load_model(options), options.labels, options.input)
    summary: dict[str, object] = {
        "target_accuracy": score.accuracy,
        "interval_95": score.interval,
        "correct": score.correct,
        "total": score.total,
        **{f"target_{name}": value for name, value in score.open_set.items()},
        "copies_of_source": score.copies_of_source,
        "left_out_as_trained_on": score.trained_on,
        "accuracy_by_share_answered": [row._asdict() for row in score.curve],
    }
    if options.accuracy is not None:
        found = score.threshold_for(options.accuracy)
        summary["for_wanted_accuracy"] = found and found._asdict()
        say(_advice(found, options.accuracy), to_errors=True)
    for warning in copy_warnings({"target": {"labelled": score.copies_of_source or 0}}):
        say(warning, to_errors=True)
    print(json.dumps(summary, indent=2))
    return 0
