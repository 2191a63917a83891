import re
import sys

import pytest

from tests.support import fit_run, run
from uda_lightning import terminal
from uda_lightning.data import workers

pytestmark = pytest.mark.filterwarnings("ignore:The model may have collapsed")
ROUNDS = ["--self_training.rounds=1", "--self_training.epochs_per_round=1", "--self_training.threshold=0"]


@pytest.fixture
def on_a_terminal(monkeypatch, capsys):
    """Where even the bars of quick work show."""

    def switch():
        monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
        monkeypatch.setattr(workers, "progress_bar", lambda total, title, **_: terminal.progress_bar(total, title))

    return switch


def test_one_bar_shows_the_whole_run(points_arguments, on_a_terminal, capsys):
    on_a_terminal()
    # A model that had learnt nothing would get a line about its pseudo-labels.
    fit_run(*points_arguments, *ROUNDS, "--data.steps_per_epoch=12", "--model.learning_rate=0.02")
    shown = capsys.readouterr().err
    drawn = [line for line in re.split("[\r\n]", shown) if line.startswith("Epoch")]
    assert "Preparing the source" in shown and drawn[0].startswith("Epoch 1/4, warm-up   0%")
    assert re.match(r"Epoch 4/4, self-training 100%.* left", drawn[-1])
    assert shown[shown.index("Epoch 1/4") : shown.rindex("Epoch 4/4")].count("\n") == 0


@pytest.mark.parametrize("switch", ["--quiet", "--trainer.enable_progress_bar=false"])
def test_one_switch_silences_every_bar(points_arguments, on_a_terminal, capsys, switch):
    on_a_terminal()
    folder = fit_run(*points_arguments, switch)
    run("predict", "--ckpt_path", folder / "checkpoints" / "last.ckpt", "--input=scans", "--quiet")
    shown = capsys.readouterr()
    assert shown.err == "" and "Target accuracy" in shown.out


def test_the_help_opens_with_an_example_and_names_only_real_options(capsys):
    run("fit", "--help")
    short = capsys.readouterr().out
    assert "--data.source cad/" in short.splitlines()[2] and len(short.splitlines()) < 30
    known = "--quiet --help_all "
    for flags in (
        ["--help_all"],
        ["--model.help=PTSFA"],
        *([f"--data.help={kind}DataModule"] for kind in ("PointCloud", "Scene")),
    ):
        with pytest.raises(SystemExit):
            run("fit", *flags)
        known += capsys.readouterr().out.replace(".init_args", "")
    assert set(re.findall(r"--[\w.]*\w", short)) <= set(re.findall(r"--[\w.]*\w", known))
