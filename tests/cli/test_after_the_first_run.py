"""Suggesting, training on and comparing by a few labels, and adapting without the source."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.support import (
    CLASSES,
    TINY_IMAGES,
    TINY_POINTS,
    assert_identical,
    blob,
    fill_in,
    fit_run,
    results_of,
    run,
    weights_of,
    write_clouds,
    write_images,
)
from uda_lightning import adapt, compare, load, predict, score_labels, suggest
from uda_lightning.data import Domain, PointCloudDataModule
from uda_lightning.errors import DataError
from uda_lightning.methods import METHODS

pytestmark = pytest.mark.filterwarnings(
    "ignore:The model may have collapsed", "ignore:Nearly all", "ignore:Most inputs"
)
FOLDERS = ["--data.source=cad", "--data.target=scans"]
POINTS = ["--config=points_cpu.yaml", *FOLDERS, *TINY_POINTS, "--self_training.rounds=1"]
IMAGES = ["--config=images_cpu.yaml", *FOLDERS, *TINY_IMAGES]
LONGER = ["--data.steps_per_epoch=25"]
TO_LEARN = ["--self_training.rounds=3", "--self_training.epochs_per_round=1", "--self_training.learning_rate_scale=1"]
BOTH = pytest.mark.parametrize(
    ("write", "recipe"), [(write_clouds, POINTS), (write_images, IMAGES)], ids=["points", "images"]
)


def last(folder):
    return Path(folder, "checkpoints", "last.ckpt")


def table(name, files, class_of=lambda path: path.parent.name):
    Path(name).write_text("\n".join(["path,class", *(f"{file},{class_of(file)}" for file in files)]))
    return name


def files_in(folder):
    return sorted(path for path in Path(folder).rglob("*") if path.is_file())


@BOTH
def test_suggested_labels_are_learnt_counted_and_never_scored(write, recipe, capsys):
    write("cad"), write("scans", count=6, seed=1)
    first = last(fit_run(*recipe, *LONGER))
    run("suggest", f"--ckpt_path={first}", "--input=scans", "--count=4", "--output=some.csv")
    chosen = fill_in("some.csv")
    assert len(set(chosen)) == 4 == Path("some.html").read_text().count("<img")
    run("suggest", f"--ckpt_path={first}", "--input=scans", "--output=some.csv", status=2)  # which someone filled in

    second = fit_run(f"--start_from={first}", "--data.target_labels=some.csv", "--report=true", *TO_LEARN)
    results = results_of(second)
    assert (results["target_labels_used"], results["target_samples_scored"], results["oracle"]) == (4, 14, False)
    assert results["baseline"]["name"] == "the checkpoint that the run started from"
    assert "Target labels given for training: 4." in (second / "report.html").read_text()
    assert [row.class_name for row in predict(last(second), chosen)] == [Path(path).parent.name for path in chosen]
    assert not set(chosen) & {str(row.path) for row in suggest(last(second), "scans", count=50)}

    Path("some.csv").unlink()
    shutil.copytree("scans", "moved")
    capsys.readouterr()
    run("test", f"--ckpt_path={last(second)}", "--data.target=moved")
    scores = json.loads(capsys.readouterr().out)
    assert (scores["target_labels_used"], scores["target_samples_scored"]) == (4, 14)
    score = score_labels(last(second), table("all.csv", files_in("moved")))
    assert (score.total, score.trained_on) == (14, 4) and compare(first, last(second), "moved").total == 14


@BOTH
@pytest.mark.parametrize("start", ["scratch", "checkpoint", "checkpoint alone"])
def test_given_labels_may_name_a_new_class(write, recipe, start):
    write("cad", classes=CLASSES[:2]), write("scans", count=6, seed=1, flat=True)
    arguments = [*recipe, *LONGER]
    if start != "scratch":
        arguments = [f"--start_from={last(fit_run(*arguments))}", "--self_training.rounds=3"]
        arguments += ["--self_training.epochs_per_round=1"]
        arguments += ["--data.target=scans"] * (start == "checkpoint alone")
    given = table("some.csv", files_in("scans")[::2], lambda path: CLASSES[int(path.name[0])])
    folder = fit_run(*arguments, f"--data.target_labels={given}")
    assert results_of(folder)["added_classes"] == ["table"]
    assert [row.class_name for row in predict(last(folder), files_in("scans")[12::2])] == ["table"] * 3
    run("test", f"--ckpt_path={last(folder)}")
    again = fit_run(f"--start_from={last(folder)}", "--data.target=scans", "--data.steps_per_epoch=1")
    assert load(last(again)).class_names == list(CLASSES)


def test_only_the_given_labels_reach_training():
    write_clouds("cad"), write_clouds("scans", seed=1), write_clouds("flat", seed=1, flat=True)
    runs = []
    for target in ("scans", "flat"):
        given = table("some.csv", files_in(target)[::5], lambda path: CLASSES[int(path.name[0])])
        runs.append(fit_run(*POINTS, f"--data.target={target}", f"--data.target_labels={given}"))
    assert_identical(*map(weights_of, runs))


def test_a_labelled_test_sample_moves_to_training():
    write_clouds("cad"), write_clouds("scans", splits=("train", "test"), seed=1)
    data = PointCloudDataModule(
        "cad", "scans", 16, target_labels=table("a.csv", files_in("scans")[:1], lambda _: "chair")
    )
    assert data.split_sizes()["target"] == {"train": 13, "test": 11} and list(data.given_labels().values()) == [1]
    (row,) = data.given_labels()
    assert (
        data.catalog(Domain.TARGET).samples[data.split_rows(Domain.TARGET)["train"][row]].path == files_in("scans")[0]
    )


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("scans/bed/0_0.npy,Bed", "Is it 'bed'?"),
        ("cad/bed/0_0.npy,bed", "no sample of the target"),
        ("scans/bed/9.npy,bed", "does not exist"),
        ("scans/bed/0_0.npy,", "labels no file"),
        ("scans/bed/0_0.npy,bed\nbed/0_0.npy,chair", "second, different class"),
    ],
)
def test_a_bad_table_is_refused_before_training(rows, message, capsys):
    write_clouds("cad"), write_clouds("scans", seed=1)
    Path("some.csv").write_text(f"path,class\n{rows}")
    run("fit", *POINTS, "--data.target_labels=some.csv", status=2)
    assert message in capsys.readouterr().err and not Path("runs").exists()


@pytest.mark.parametrize("name", [name for name, method in METHODS.items() if "classification" in method.tasks])
def test_every_method_takes_labels_and_goes_on_without_its_source(name):
    write, recipe = (write_images, IMAGES) if name == "fixbi" else (write_clouds, POINTS)
    write("cad"), write("scans", seed=1)
    given = f"--data.target_labels={table('some.csv', files_in('scans')[::5])}"
    first = fit_run(*recipe, f"--config=method/{name}.yaml", given, "--trainer.limit_val_batches=0")
    assert "train/target_labels" in (first / "metrics.csv").read_text()
    shutil.rmtree("cad")
    second = fit_run(f"--start_from={last(first)}", "--data.target=scans", "--data.steps_per_epoch=1")
    before, after = weights_of(first), weights_of(second)
    assert_identical(
        *(
            {key: value for key, value in state.items() if key.startswith("network.backbone")}
            for state in (before, after)
        )
    )
    assert not torch.equal(before["network.classifier.weight"], after["network.classifier.weight"])
    assert results_of(second)["target_labels_used"] == 3


@BOTH
def test_a_new_target_needs_no_source_and_no_config(write, recipe):
    write("cad", count=8), write("scans", seed=1), write("new", count=8, seed=2)
    first = last(fit_run(*recipe, *LONGER))
    shutil.rmtree("cad"), shutil.rmtree("scans")
    result = adapt(target="new", start_from=first, overrides={"report": True}, quiet=True)
    assert min(result.scores["target_accuracy"], result.scores["baseline"]["accuracy"]) > 0.6
    assert list(result.scores["splits"]) == ["target"] and (result.folder / "report.html").exists()
    assert_identical(result.model.source_summary["features"], load(first).source_summary["features"])
    run("fit", f"--ckpt_path={last(result.folder)}", "--self_training.rounds=2", "--self_training.epochs_per_round=1")


def test_an_older_checkpoint_does_what_it_can():
    for old in sorted(Path(__file__).parent.parent.glob("inference/released/format_[14].ckpt")):
        write_clouds(old.stem, seed=2, flat=True)
        with pytest.warns(UserWarning, match="has no summary of its source"):
            folder = fit_run(f"--start_from={old}", f"--data.target={old.stem}", "--data.steps_per_epoch=2")
        assert len(predict(last(folder), old.stem)) == 12 and (folder / "report.html").exists()
        assert "features" not in load(last(folder)).source_summary
        assert_identical(load(last(folder)).network.state_dict(), load(old).network.state_dict())


def test_datasets_take_labels_by_index_and_need_no_source():
    random = np.random.default_rng(0)
    clouds = [(blob(number % 3, random), number % 3) for number in range(12)]
    overrides = {"trainer.max_epochs": 1, "self_training.rounds": 1, "report": False, "data.steps_per_epoch": 2}
    Path("some.csv").write_text("path,index,class\n,4,1\n,5,2\n")
    first = adapt(clouds, clouds, "points_cpu.yaml", overrides, quiet=True, target_labels="some.csv")
    assert (first.scores["target_labels_used"], first.scores["target_samples_scored"]) == (2, 10)
    assert len(adapt(target=clouds[:6], start_from=last(first.folder), quiet=True).predictions) == 6


def test_compare_asks_for_labels_and_then_decides(points_checkpoint, capsys):
    write_clouds("scans", count=20, seed=3)
    checkpoint = torch.load(points_checkpoint, weights_only=True)
    checkpoint["state_dict"]["network.classifier.bias"][0] += 100
    torch.save(checkpoint, "beds.ckpt")
    command = ["compare", "beds.ckpt", points_checkpoint, "--input=scans"]
    run(*command, "--count=20")
    answers = {str(row.path): row.class_name for row in predict(points_checkpoint, "scans")}
    differing = [path for path, name in answers.items() if name != "bed"]
    assert f"differ on {len(differing)} of 60 samples" in capsys.readouterr().out
    assert set(fill_in("to_check.csv")) < set(differing) and "?" not in Path("to_check.html").read_text()
    run(*command, "--labels=to_check.csv")
    assert "Verdict: the second model is better." in capsys.readouterr().out
    run(*command, f"--labels={table('one.csv', [Path(differing[-1])])}")
    assert "Verdict: there are not enough labels." in capsys.readouterr().out

    accuracy = np.mean([name == Path(path).parent.name for path, name in answers.items()])
    exact = compare(points_checkpoint, "beds.ckpt", "scans", table("all.csv", files_in("scans"))).difference
    assert exact.verdict == "worse" and exact.interval == pytest.approx([1 / 3 - accuracy] * 2)
    with pytest.raises(DataError, match="not among the inputs"):
        compare(points_checkpoint, "beds.ckpt", "scans/bed", "all.csv")


def test_the_advised_confidence_reaches_the_wanted_accuracy(points_checkpoint, capsys):
    results = sorted(
        predict(points_checkpoint, write_clouds("scans", count=10, seed=3)), key=lambda row: row.confidence
    )
    wrong = {row.path for row in results[:10]}
    truth = {row.path: CLASSES[CLASSES.index(row.class_name) - (row.path in wrong)] for row in results}
    run("test", f"--ckpt_path={points_checkpoint}", f"--labels={table('all.csv', truth, truth.get)}", "--accuracy=1")
    scores = json.loads(capsys.readouterr().out)
    assert [row["accuracy"] for row in scores["accuracy_by_share_answered"]][::4] == pytest.approx([2 / 3, 1])
    answered = predict(points_checkpoint, "scans", scores["for_wanted_accuracy"]["min_confidence"])
    assert {row.path for row in answered if row.class_name is None} == wrong


def test_predict_says_when_the_inputs_look_wrong(points_checkpoint, recwarn):
    predict(points_checkpoint, write_clouds("usual", seed=3))
    assert not recwarn.list
    with pytest.warns(UserWarning, match="Nearly all answers are one class: 12 of 12"):
        run("predict", f"--ckpt_path={points_checkpoint}", f"--input={write_clouds('beds', CLASSES[:1], count=12)}")
    with pytest.warns(UserWarning, match="Most inputs are novel"):
        predict(points_checkpoint, np.random.default_rng(0).normal(size=(12, 48, 3)) * [1, 1, 0])


def test_segmentation_is_refused_by_name(segmentation_checkpoint, capsys):
    target = segmentation_checkpoint.parents[3] / "target"
    for command in (
        ["suggest", f"--ckpt_path={segmentation_checkpoint}", f"--input={target}"],
        ["compare", segmentation_checkpoint, segmentation_checkpoint, f"--input={target}"],
        ["fit", f"--start_from={segmentation_checkpoint}", f"--data.target={target}"],
    ):
        run(*command, status=2)
        assert "is for classification" in capsys.readouterr().err
