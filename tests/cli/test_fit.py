import csv
import json
import shutil
from html.parser import HTMLParser
from pathlib import Path

import pytest
import torch
import yaml

from tests.support import (
    TINY_IMAGES,
    assert_identical,
    fit_run,
    python,
    results_of,
    run,
    weights_of,
    write_clouds,
    write_images,
)
from uda_lightning import PTSFA, load
from uda_lightning.errors import DivergenceError
from uda_lightning.networks import TimmBackbone
from uda_lightning.runs.metrics_file import read_metrics

pytestmark = pytest.mark.filterwarnings("ignore:The model may have collapsed")


def last(folder):
    return folder / "checkpoints" / "last.ckpt"


def test_a_run_writes_its_folder_and_tests_from_the_checkpoint_alone(points_arguments, capsys, monkeypatch):
    folder = fit_run(*points_arguments).absolute()
    results = results_of(folder)
    assert (results["checkpoint_rule"], results["oracle"], results["seed"], results["epoch"]) == (
        "last epoch",
        False,
        0,
        2,
    )
    assert results["splits"]["target"] == {"train": 12, "test": 12} and "torch" in results["versions"]
    rows = list(csv.DictReader((folder / "predictions.csv").read_text().splitlines()))
    assert list(rows[0]) == ["path", "index", "class", "confidence", "novelty"] and len(rows) == 24
    tested = [row["class"] == Path(row["path"]).parts[1] for row in rows if "test" in row["path"]]
    assert sum(tested) / 12 == pytest.approx(results["target_accuracy"])
    logged = {name for row in read_metrics(folder / "metrics.csv") for name in row}
    assert {
        "train/augmentation",
        "schedule/lambda",
        "stage/target_share",
        "stage_target/bed",
        "predicted/bed",
    } <= logged
    assert {"val/source_accuracy", "val/information", "val/nuclear_norm", "val/churn"} <= logged

    again = fit_run("--config", folder / "config.yaml")
    assert again != folder
    assert_identical(weights_of(again), weights_of(folder))
    monkeypatch.chdir("cad")
    capsys.readouterr()
    run("test", "--ckpt_path", last(folder))
    assert json.loads(capsys.readouterr().out).items() <= results.items()


def test_an_unlabelled_target_trains_to_the_same_weights(points_arguments):
    shutil.copytree("scans", "flat")
    for path in list(Path("flat").rglob("*.npy")):
        Path("flat", path.parent.name).mkdir(exist_ok=True)
        path.rename(Path("flat", path.parent.name, path.name))
    folder = fit_run(*points_arguments, "--data.target=flat", "--report=true")
    assert "target_accuracy" not in results_of(folder)
    assert_identical(weights_of(folder), weights_of(fit_run(*points_arguments)))


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        ("--data.source=nowhere", "nowhere does not exist"),
        ("--data.target=", "target"),
        ("--trainer.max_epochs=2", "end before it adapts"),
        ("--config=point_cpu.yaml", "Did you mean points_cpu.yaml"),
        ("--model.colour=red", "colour"),
        ("--model.backbone=resnet5O", "resnet5O"),
        ("--model.backbone_options.depth=3", "no option depth"),
        ("--data.batch_size=1", "at least 2"),
        ("--config=method/adapt_segmap.yaml", "does segmentation"),
        ("--model.backbone_options.per_point=true", "per_point"),
        ("--select_by=target_miou --trainer.num_sanity_val_steps=1", "validation gives only"),
        ("--data.target_up_axis Y", "Got value: Y"),
        ("--data.target_up_axis -y --data.target=nowhere", "nowhere does not exist"),
        ("--trainer.strategy=ddp_spawn --trainer.devices=2", "forked or spawned"),
        ("--ckpt_path=nothing.ckpt", "does not exist"),
    ],
)
def test_mistakes_stop_before_training_with_one_message(points_arguments, capsys, flags, cause):
    run("fit", *points_arguments, *flags.split(), status=2)
    message = capsys.readouterr().err
    assert cause in message and "Traceback" not in message and not list(Path().rglob("*.ckpt"))
    assert len(message.splitlines()) <= 3


def test_a_config_saved_on_windows_reads_the_same(points_arguments):
    Path("mine.yaml").write_bytes("\ufeff# café\r\nmodel:\r\n  init_args:\r\n    learning_rate: 2e-3\r\n".encode())
    settings = yaml.safe_load((fit_run(*points_arguments, "--config=mine.yaml") / "config.yaml").read_text())
    assert settings["model"]["init_args"]["learning_rate"] == 0.002


@pytest.mark.parametrize(
    ("flag", "rule", "oracle"),
    [
        ("--select_by=information", "highest validation information", False),
        ("--select_by=target_accuracy", "oracle: highest validation target_accuracy", True),
        ("--config=oracle.yaml", "last epoch", True),
        (
            '--trainer.callbacks+={"class_path": "EarlyStopping", "init_args": {"monitor": "val/target_accuracy"}}',
            "last epoch",
            True,
        ),
    ],
)
def test_any_use_of_target_labels_is_marked_oracle(points_arguments, flag, rule, oracle):
    folder = fit_run(*points_arguments, flag)
    results = results_of(folder)
    assert (results["checkpoint_rule"], results["oracle"]) == (rule, oracle)
    assert torch.load(folder / results["checkpoint"], weights_only=True)["epoch"] == results["epoch"]
    if flag == "--config=oracle.yaml":  # and so is whatever starts from it
        assert results_of(fit_run(*points_arguments, f"--start_from={last(folder)}"))["oracle"]


def test_self_training_from_a_checkpoint_equals_a_second_phase(points_arguments):
    rounds = ["--self_training.rounds=2", "--self_training.epochs_per_round=1", "--self_training.threshold=0.3"]
    first = fit_run(*points_arguments)
    kept = last(first).read_bytes()
    second = fit_run("--ckpt_path", last(first), *rounds, command="self-train")
    assert last(first).read_bytes() == kept and results_of(second)["self_training_epochs"] == 2
    together = fit_run(*points_arguments, *rounds)
    shares = [
        [row["self_training/share"] for row in read_metrics(folder / "metrics.csv") if "self_training/share" in row]
        for folder in (second, together)
    ]
    assert len(shares[0]) == 2 and shares[0][0] == shares[1][0]
    assert not torch.equal(*(weights_of(folder)["network.classifier.weight"] for folder in (first, second)))


def test_flags_beside_a_checkpoint_are_honoured_or_refused(points_arguments, capsys):
    folder = fit_run(*points_arguments)
    for flag in (
        "--model.learning_rate=0.5",
        "--config=method/dann.yaml",
        "--seed_everything=4",
        "--trainer.max_epochs=2",
    ):
        run("fit", "--ckpt_path", last(folder), flag, status=2)
    for flag in ("--data.target=typo", "--start_from=other.ckpt"):
        run("fit", "--ckpt_path", last(folder), flag, status=2)
    run("test", "--ckpt_path", last(folder), "--model.temperature=9", status=2)
    assert capsys.readouterr().err.count("fixed by the checkpoint") == 4 and results_of(folder)["epoch"] == 2
    run("fit", "--ckpt_path", last(folder), "--trainer.max_epochs=5", "--data.steps_per_epoch=3")
    assert results_of(folder)["epoch"] == 4 and torch.load(last(folder), weights_only=True)["global_step"] == 12
    write_clouds("others", ("table",), splits=("test",))
    capsys.readouterr()
    run("test", "--ckpt_path", last(folder), "--data.target=others")
    scores = json.loads(capsys.readouterr().out)
    assert scores["target_accuracy"] == scores["target_balanced_accuracy"]


def test_a_nan_term_stops_the_run_by_name_and_keeps_the_last_good_checkpoint(points_arguments, capsys, monkeypatch):
    losses = PTSFA.losses

    def diverging(self, batch):
        terms = losses(self, batch)
        return terms | {"source_approach": terms["source_approach"] * torch.nan} if self.global_step == 4 else terms

    monkeypatch.setattr(PTSFA, "losses", diverging)
    run("fit", *points_arguments, status=1)
    assert "term 'source_approach' became NaN" in capsys.readouterr().err
    (checkpoint,) = Path("runs").rglob("last.ckpt")
    assert torch.load(checkpoint, weights_only=True)["epoch"] == 1
    assert all(parameter.isfinite().all() for parameter in load(checkpoint).parameters())


def test_weights_spoilt_by_an_epochs_last_step_are_not_saved():
    from tests.support import fit
    from uda_lightning.testing import toy_data, toy_model

    model = toy_model(PTSFA)
    model.classifier.bias.register_hook(lambda gradient: gradient * torch.nan if model.global_step == 1 else gradient)
    with pytest.raises(DivergenceError, match=r"classifier\.bias"):
        fit(model, toy_data(), enable_checkpointing=True)
    assert not list(Path().rglob("*.ckpt"))


def test_a_collapse_is_warned_of():
    from tests.support import fit
    from uda_lightning.testing import toy_data, toy_model

    model = toy_model(PTSFA)
    model.classifier.bias.data[1] += 50
    with pytest.warns(UserWarning, match="collapsed: it calls 100% of the target '1'"):
        fit(model, toy_data())


def test_names_from_files_stay_text(points_arguments):
    names = ("=1+1", "<img src=x onerror=alert(1)>", "$\\frac{$")
    write_clouds("odd_cad", names), write_clouds("<b>odd", names)
    folder = fit_run(*points_arguments, "--data.source=odd_cad", "--data.target=<b>odd", "--report=true")
    tags = []
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: tags.append((tag, dict(attributes)))
    parser.feed(page := (folder / "report.html").read_text())
    assert all(attributes["src"].startswith("data:image/png") for tag, attributes in tags if tag == "img")
    assert sum(tag == "img" for tag, _ in tags) == 4 + 2 * 12 and "&lt;img src=x" in page and "<b>odd" not in page
    for table in ("predictions.csv", "metrics.csv"):
        assert not any(
            cell.startswith("=") for row in csv.reader((folder / table).read_text().splitlines()) for cell in row
        )


def test_the_report_changes_nothing_in_training(points_arguments):
    assert_identical(weights_of(fit_run(*points_arguments, "--report=true")), weights_of(fit_run(*points_arguments)))


def test_a_frozen_backbone_runs_once_and_stays_in_the_checkpoint(monkeypatch):
    write_images("photos"), write_images("webcam", seed=1)
    arguments = [
        "--config=images_cpu.yaml",
        "--config=method/dann.yaml",
        "--data.source=photos",
        "--data.target=webcam",
        *TINY_IMAGES,
    ]
    folder = fit_run(*arguments)
    with monkeypatch.context() as patch:
        forward, seen = TimmBackbone.forward, []
        patch.setattr(TimmBackbone, "forward", lambda self, images: seen.append(len(images)) or forward(self, images))
        assert_identical(weights_of(fit_run(*arguments)), weights_of(folder))
        assert seen == [2, 2]  # only the probe that identifies the backbone, for each domain
    run("predict", "--ckpt_path", last(folder), "--input=webcam")
    cached, computed = (
        list(csv.reader(path.read_text().splitlines()))[1:]
        for path in (folder / "predictions.csv", Path("predictions.csv"))
    )
    assert [row[:3] for row in cached] == [row[:3] for row in computed]
    assert [float(row[3]) for row in cached] == pytest.approx([float(row[3]) for row in computed], abs=1e-4)


def test_wandb_runs_offline_without_a_login_and_goes_on_when_resumed(points_arguments, tmp_path):
    environment = {
        "WANDB_MODE": "",
        "WANDB_API_KEY": "",
        "NETRC": str(tmp_path / "none"),
        "WANDB_BASE_URL": "http://127.0.0.1:9",
    }
    script = "import os, sys; [os.environ.pop(name) for name in ('WANDB_MODE', 'WANDB_API_KEY')]\n"
    script += "from uda_lightning.cli import main; sys.exit(main())"
    done = python(
        "-c",
        script,
        "fit",
        *points_arguments,
        "--config=wandb.yaml",
        "--wandb.log_checkpoint=true",
        "--report=true",
        env=environment,
    )
    assert "wandb sync" in done.stderr
    (folder,) = Path("runs").iterdir()
    run("fit", "--ckpt_path", last(folder), "--trainer.max_epochs=4")
    first, second = sorted(folder.glob("wandb/offline-run-*"))
    assert first.name.rpartition("-")[2] == second.name.rpartition("-")[2] and list(Path("runs").iterdir()) == [folder]

    records = python("-m", "wandb", "leet", "inspect", "--json", first).stdout
    for logged in (
        "train/target_approach",
        "schedule/lambda",
        "stage/target_share",
        "stage_target/chair",
        "val/information",
    ):
        assert logged in records
    assert all(
        word in records for word in ("max_strength", "num_points", "figures/confusion", "last.ckpt", "checkpoint_rule")
    )
    assert len(list(first.glob("files/media/images/**/*.png"))) == 4

    shutil.copy(last(folder), "bare.ckpt")  # a checkpoint by itself does not switch logging on
    assert not (fit_run("--ckpt_path=bare.ckpt") / "wandb").exists()


def test_inspect_lists_counts_mismatches_and_unreadable_files(points_arguments, capsys):
    run("inspect", *points_arguments)
    assert Path("samples.png").stat().st_size > 10_000
    Path("scans/chair").rename("scans/Chairs")
    Path("cad/bed/train/0_1.npy").write_bytes(b"")
    capsys.readouterr()
    run("inspect", *points_arguments, "--overwrite", status=1)
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"chair 4 4 0 0", "total 12 12 12 12", "Only in the target: Chairs (the source has chair)"} <= set(lines)
    assert "Cannot read cad/bed/train/0_1.npy: it is empty." in lines
