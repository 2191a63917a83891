import shutil
from pathlib import Path

import pytest

from tests.support import TINY_IMAGES, fit_run, run, write_bodies, write_clouds, write_images
from uda_lightning.cli import exporting, predicting
from uda_lightning.writing import replacing, write_csv

pytestmark = pytest.mark.filterwarnings("ignore:The model may have collapsed")


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def refused(*arguments):
    before = contents()
    run(*arguments, status=2)
    assert contents() == before


@pytest.mark.parametrize("name", ["predictions.csv", "new/labels.csv"])
def test_predict_replaces_a_table_only_on_request(points_checkpoint, name, monkeypatch, capsys):
    write_clouds("new")
    Path(name).write_text("path,class\nnew/bed/0_0.npy,bed\n")
    arguments = ["predict", "--ckpt_path", points_checkpoint, "--input=new", f"--output={name}"]
    with monkeypatch.context() as patch:
        patch.setattr(predicting, "predict_each", None)  # the work has not begun
        refused(*arguments)
    assert "--overwrite" in capsys.readouterr().err
    run(*arguments, "--overwrite")
    assert len(Path(name).read_text().splitlines()) == 13


def test_old_features_never_stand_beside_a_new_table(points_checkpoint):
    write_clouds("new")
    arguments = ["predict", "--ckpt_path", points_checkpoint, "--input=new"]
    run(*arguments, "--features")
    Path("predictions.csv").unlink()
    refused(*arguments)
    run(*arguments, "--overwrite")
    assert not Path("predictions.features.npy").exists()


@pytest.mark.parametrize("given", ["new", "new/train", "new/train/0.npy"])
def test_labelled_clouds_never_land_among_the_inputs(segmentation_checkpoint, given):
    write_bodies("new")
    refused("predict", "--ckpt_path", segmentation_checkpoint, f"--input={given}", "--output=new.csv", "--overwrite")


def test_labelled_clouds_are_replaced_only_on_request(segmentation_checkpoint):
    write_bodies("new")
    arguments = ["predict", "--ckpt_path", segmentation_checkpoint, "--input=new/train/0.npy"]
    run(*arguments), run(*arguments, "--output=one.ply")
    Path("predictions.csv").unlink()
    refused(*arguments), refused(*arguments, "--output=one.ply")
    run(*arguments, "--overwrite")


def test_export_keeps_a_model(points_checkpoint, monkeypatch):
    Path("model.onnx").write_text("in production")
    monkeypatch.setattr(exporting, "load_model", None)
    refused("export", "--ckpt_path", points_checkpoint)


def test_inspect_keeps_pictures_and_adds_none_to_the_data():
    write_images("photos"), write_images("webcam", flat=True)
    shutil.copy("photos/bed/0_0.jpg", "photos/bed/own.png")
    arguments = ["inspect", "--config=images_cpu.yaml", "--data.source=photos", "--data.target=webcam", *TINY_IMAGES]
    for output in ("photos/bed/own.png", "webcam/samples.png"):
        refused(*arguments, f"--output={output}", "--overwrite")
    run(*arguments), refused(*arguments), run(*arguments, "--overwrite")


def test_training_on_keeps_the_outputs_that_the_run_had(points_arguments):
    folder = fit_run(*points_arguments)
    (folder / "predictions.csv").write_text("corrected by hand")
    run("fit", "--ckpt_path", folder / "checkpoints" / "last.ckpt", "--trainer.max_epochs=4")
    assert (folder / "earlier_1" / "predictions.csv").read_text() == "corrected by hand"
    assert len((folder / "predictions.csv").read_text().splitlines()) == 25


def test_two_writers_never_mix():
    with replacing(Path("table.csv")) as first:
        first.write_text("first")
        write_csv(Path("table.csv"), ["second"], [])
        assert Path("table.csv").read_text() == "second\n"
    assert contents() == {Path("table.csv"): b"first"}


def test_a_file_that_appears_during_the_work_is_kept():
    with pytest.raises(FileExistsError), replacing(Path("table.csv"), overwrite=False) as ours:
        ours.write_text("ours"), Path("table.csv").write_text("theirs")
    assert contents() == {Path("table.csv"): b"theirs"}
