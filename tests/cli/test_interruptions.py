"""Runs that are really killed, and runs that really have two processes."""

import csv
import os
import signal
from pathlib import Path

import pytest

from tests.support import REPOSITORY, assert_identical, fit_run, python, results_of, run, weights_of, write_clouds
from uda_lightning import PTSFA
from uda_lightning.runs.metrics_file import read_metrics

pytestmark = pytest.mark.filterwarnings("ignore:The model may have collapsed")
INTERRUPTED = REPOSITORY / "tests" / "cli" / "interrupted_fit.py"
LONGER = ["--trainer.max_epochs=7", "--model.warmup_epochs=2", "--model.stage_epochs=2", "--model.scan_like=0.5"]
LONGER += [
    "--data.eval_batch_size=32",  # a worker's batch passes through a file, which must fit on the full disk
    "--self_training.rounds=2",
    "--self_training.epochs_per_round=2",
    "--self_training.threshold=0.3",
    "--self_training.align_within=1",
    "--self_training.neighbours=2",
]


def per_epoch(folder):
    return [row for row in read_metrics(folder / "metrics.csv") if "val/information" in row]


def test_a_run_killed_in_every_phase_ends_in_the_same_weights(points_arguments):
    unbroken = fit_run(*points_arguments, *LONGER, root="unbroken")
    arguments = [*points_arguments, *LONGER, "--data.num_workers=2"]
    for interruption, status, cause in [
        ("SIGKILL 1", -signal.SIGKILL, ""),  # in the warm-up
        ("SIGTERM 5", 143, "Resume with"),  # in the middle of a stage
        ("killed_saving 6", -signal.SIGKILL, ""),
        ("full_disk 7", 1, "last.ckpt"),
        ("SIGKILL 8", -signal.SIGKILL, ""),  # in the middle of a round of self-training
    ]:
        done = python(INTERRUPTED, "fit", *arguments, env={"INTERRUPTION": interruption}, check=False)
        assert done.returncode == status and cause in done.stderr, done.stderr
        (folder,) = Path("runs").iterdir()
        assert not (folder / "results.json").exists()
        arguments = ["--ckpt_path", folder / "checkpoints" / "last.ckpt"]
    run("fit", *arguments)
    assert_identical(weights_of(folder), weights_of(unbroken))
    assert per_epoch(folder) == per_epoch(unbroken)
    assert [path.name for path in (folder / "checkpoints").iterdir()] == ["last.ckpt"]


def test_two_processes_count_each_sample_once_and_resume_exactly(points_arguments):
    write_clouds("odd", splits=("train", "test"), count=3, seed=2)  # nine test clouds
    arguments = [
        *points_arguments,
        "--data.target=odd",
        "--trainer.devices=2",
        "--trainer.max_epochs=4",
        "--report=true",
        "--select_by=information",
    ]
    python("-m", "uda_lightning", "fit", *arguments, "--trainer.default_root_dir=unbroken")
    (unbroken,) = Path("unbroken").iterdir()
    rows = list(csv.DictReader((unbroken / "predictions.csv").read_text().splitlines()))
    assert len(rows) == len({row["path"] for row in rows}) == 18
    correct = [row["class"] == Path(row["path"]).parts[1] for row in rows if "test" in row["path"]]
    assert results_of(unbroken)["target_accuracy"] == pytest.approx(sum(correct) / 9)

    assert python(INTERRUPTED, "fit", *arguments, env={"INTERRUPTION": "SIGKILL 2"}, check=False).returncode != 0
    (folder,) = Path("runs").iterdir()
    python(
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
        "-m",
        "uda_lightning",
        "fit",
        "--ckpt_path",
        folder / "checkpoints" / "last.ckpt",
    )
    assert_identical(weights_of(folder), weights_of(unbroken))


def test_every_method_trains_on_two_processes_that_stay_in_step():
    assert python(REPOSITORY / "tests" / "cli" / "two_processes.py").stdout.count("in step") >= 28


def test_a_job_that_slurm_starts_again_goes_on_where_it_stopped(points_arguments, monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "4711")
    unbroken = fit_run(*points_arguments, root="unbroken")
    losses, epochs = PTSFA.losses, []

    def preempted(self, batch):
        if self.current_epoch == 2 and "SLURM_RESTART_COUNT" not in os.environ:
            raise OSError("The node went down.")
        epochs.append(self.current_epoch)
        return losses(self, batch)

    monkeypatch.setattr(PTSFA, "losses", preempted)
    run("fit", *points_arguments, status=1)
    monkeypatch.setenv("SLURM_RESTART_COUNT", "1")
    run("fit", *points_arguments)
    (folder,) = Path("runs").iterdir()
    assert epochs == [0, 0, 1, 1, 2, 2]
    assert_identical(weights_of(folder), weights_of(unbroken))
    run("fit", *points_arguments, "--seed_everything=1")  # the job's next command is another run
    assert len(list(Path("runs").iterdir())) == 2
