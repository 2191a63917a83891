import csv
import re
import runpy
import shlex
from functools import partial
from pathlib import Path

import pytest
import yaml

from tests.support import REPOSITORY, TINY_POINTS, fit_run, results_of, run, write_clouds
from uda_lightning import IDAL, AdaBN, losses
from uda_lightning.runs.parsing import RunConfig
from uda_lightning.testing import check_method

EXAMPLES = REPOSITORY / "examples"


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setenv("PYTHONPATH", str(EXAMPLES))


def accuracy_of(script, capsys):
    runpy.run_path(str(EXAMPLES / script), run_name="__main__")
    return float(re.search(r"Target accuracy: ([\d.]+)%", capsys.readouterr().out)[1])


@pytest.mark.parametrize("script", ["own_backbone.py", "own_module.py"])
def test_the_scripts_adapt(script, capsys):
    assert accuracy_of(script, capsys) > 95


def adabn(discriminator_width, **arguments):
    return AdaBN(**arguments)


idal_without_its_losses = partial(
    IDAL, domain_weight=0, information_weight=0, confusion_weight=0, mmd_weight=0, class_mmd_weight=0
)


@pytest.mark.parametrize("stand_in", [adabn, idal_without_its_losses], ids=["adabn", "weights_at_0"])
def test_own_backbone_needs_more_than_the_targets_statistics(stand_in, capsys, monkeypatch):
    monkeypatch.setattr("uda_lightning.IDAL", stand_in)
    assert accuracy_of("own_backbone.py", capsys) < 90


def test_own_module_needs_more_than_the_sources_loss(capsys, monkeypatch):
    monkeypatch.setattr(losses, "augmentation_loss", lambda logits, labels, _: losses.cross_entropy(logits, labels))
    monkeypatch.setattr(losses, "prototype_loss", lambda *_: 0)
    assert accuracy_of("own_module.py", capsys) < 90


@pytest.mark.filterwarnings("ignore:The model may have collapsed")
def test_an_outside_method_goes_through_fit_resume_predict_and_benchmark(capsys):
    from deep_coral import DeepCORAL

    check_method(DeepCORAL)
    write_clouds("cad"), write_clouds("scans", seed=1)
    recipe = [
        "--config=points_cpu.yaml",
        "--config=method/source_only.yaml",
        "--data.source=cad",
        "--data.target=scans",
        *TINY_POINTS,
    ]
    method = ["--model", "deep_coral.DeepCORAL", "--model.coral_weight=2", "--model.normalization=per_domain"]
    folder = fit_run(*recipe, *method)
    checkpoint = f"--ckpt_path={folder}/checkpoints/last.ckpt"
    for command in (["fit", "--trainer.max_epochs=4"], ["test"], ["predict", "--input=scans"]):
        run(*command, checkpoint, status=2)
        assert "--model" in capsys.readouterr().err
        run(*command, checkpoint, *method[:2])
    assert results_of(folder)["method"] == "deep_coral.DeepCORAL" and results_of(folder)["epoch"] == 3
    assert len(Path("predictions.csv").read_text().splitlines()) == 13

    Path("suite.yaml").write_text(
        yaml.safe_dump({"scenarios": {"toy": shlex.join(recipe)}, "methods": {"CORAL": shlex.join(method)}})
    )
    run("benchmark", "suite.yaml")
    assert [row["method"] for row in csv.DictReader(Path("runs/suite/table.csv").read_text().splitlines())] == [
        "SourceOnly",
        "CORAL",
    ]


def test_the_sweeps_command_parses():
    sweep = yaml.safe_load((EXAMPLES / "wandb_sweep.yaml").read_text())
    flags = [f"--{name}={parameter['values'][0]}" for name, parameter in sweep["parameters"].items()]
    settings = RunConfig("fit", [*sweep["command"][2:-1], *flags]).settings()
    assert settings["wandb"]["enabled"] and settings["model"]["init_args"]["temperature"] == 0.5
