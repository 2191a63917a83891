import csv
import json
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch
import trimesh
from PIL import Image

from tests.support import CLASSES, blob, run, write_clouds, write_images, write_shards
from uda_lightning import load, predict
from uda_lightning.data.points.cloud import AUTO
from uda_lightning.data.points.readers import read_cloud
from uda_lightning.networks import FeaturePyramid


def table(path="predictions.csv"):
    return list(csv.DictReader(Path(path).read_text().splitlines()))


@pytest.mark.parametrize("kind", ["points", "images"])
def test_predict_repeats_what_the_run_predicted(request, kind):
    checkpoint = request.getfixturevalue(f"{kind}_checkpoint")
    run("predict", "--ckpt_path", checkpoint, "--input", checkpoint.parents[3] / "target")
    ours, runs = table(), table(checkpoint.parents[1] / "predictions.csv")
    assert [row["class"] for row in ours] == [row["class"] for row in runs]
    assert [float(row["confidence"]) for row in ours] == pytest.approx(
        [float(row["confidence"]) for row in runs], abs=1e-4
    )


def test_the_answer_is_the_same_alone_in_a_folder_and_as_an_array(points_checkpoint):
    model, files = load(points_checkpoint), sorted(write_clouds("new", seed=5).rglob("*.npy"))
    together = predict(points_checkpoint, "new")
    assert [result.path for result in together] == files and not together.errors
    stacked = predict(model, np.stack([np.load(file) for file in files]))
    for file, in_folder, in_stack in zip(files, together, stacked, strict=True):
        for other in (predict(model, file)[0], predict(model, torch.tensor(np.load(file)))[0], in_stack):
            np.testing.assert_allclose(other.probabilities, in_folder.probabilities, atol=1e-6)  # batches round apart
    assert np.mean([result.class_name == result.path.parent.name for result in together]) > 0.9


def test_clouds_may_have_another_up_axis_than_the_target(points_checkpoint):
    points = blob(2, np.random.default_rng(0))
    np.save("upright.npy", points), np.save("lying.npy", points[:, [0, 2, 1]] * (1, -1, 1))
    run("predict", "--ckpt_path", points_checkpoint, "--input=upright.npy", "--up_axis=z", "--output=upright.csv")
    run("predict", "--ckpt_path", points_checkpoint, "--input=lying.npy", "--up_axis", "-y")
    assert table()[0]["confidence"] == table("upright.csv")[0]["confidence"] and table()[0]["class"] == CLASSES[2]


def test_files_of_a_format_that_is_not_read_are_named(points_checkpoint):
    write_clouds("new", flat=True, count=1)
    for name in ("0_0.step", "gear.STEP", "notes.md"):
        Path("new", name).write_text("x")
    with pytest.warns(UserWarning, match=r"not read \(\.step\): new.gear\.STEP\.$"):
        assert len(predict(points_checkpoint, "new")) == 3


def test_images_are_taken_as_files_pictures_or_arrays(images_checkpoint):
    file = next(write_images("new").rglob("*.jpg"))
    results = predict(images_checkpoint, [file, Image.open(file), np.asarray(Image.open(file))])
    assert len({result.probabilities.tobytes() for result in results}) == 1 and len(results) == 3


def test_options_and_an_unreadable_file(points_checkpoint, capsys):
    write_shards("new", splits=("test",), count=1)
    np.savetxt("new/=cmd.xyz", blob(0, np.random.default_rng(0)))
    Path("new/broken.ply").write_text("ply")
    run(
        "predict",
        "--ckpt_path",
        points_checkpoint,
        "--input=new",
        "--probabilities",
        "--features",
        "--min_confidence=1",
        status=1,
    )
    assert "broken.ply" in capsys.readouterr().err
    rows = table()
    assert [row["index"] for row in rows] == ["", "0", "1", "2"]
    assert {row["class"] for row in rows if float(row["confidence"]) < 1} == {""}
    assert all(sum(float(row[f"probability_{name}"]) for name in CLASSES) == pytest.approx(1, abs=1e-5) for row in rows)
    assert np.load("predictions.features.npy").shape == (4, 128)

    Path("new/=cmd.xyz").rename("=cmd.xyz")
    run("predict", "--ckpt_path", points_checkpoint, "--input==cmd.xyz", "--overwrite")
    assert table()[0]["path"] == "'=cmd.xyz"
    run("predict", "--ckpt_path", points_checkpoint, "--input=new/broken.ply", "--overwrite", status=2)
    assert len(table()) == 1  # the earlier table is still there


def test_an_input_is_never_overwritten(points_checkpoint):
    np.savetxt("scan.csv", np.eye(3), delimiter=",")
    before = Path("scan.csv").read_text()
    run("predict", "--ckpt_path", points_checkpoint, "--input=.", "--output=scan.csv", "--overwrite", status=2)
    assert Path("scan.csv").read_text() == before


def test_segmentation_labels_every_original_point(segmentation_checkpoint):
    points = blob(2, np.random.default_rng(3), 5000) + np.array([500_000, 5_000_000, 0])
    points[17] = np.nan
    Path("new/day").mkdir(parents=True)
    np.save("new/day/a.npy", points)
    trimesh.creation.icosphere().export("new/a.off")
    run("predict", "--ckpt_path", segmentation_checkpoint, "--input=new")
    labelled = read_cloud(Path("predictions/day/a.npy.ply"), label_column=AUTO)
    np.testing.assert_array_equal(labelled.points, points)
    truth = np.array([10, 20, 30])[np.digitize(points[:, 2], [-0.42, 0.42])]
    assert labelled.labels[17] == -1 and (labelled.labels == truth).mean() > 0.7
    assert len(trimesh.load("predictions/a.off.ply").vertices) == 642
    run(
        "predict",
        "--ckpt_path",
        segmentation_checkpoint,
        "--input=new/day/a.npy",
        "--output=one.ply",
        "--min_confidence=1",
    )
    assert set(read_cloud(Path("one.ply"), label_column=AUTO).labels) == {-1}


@pytest.mark.parametrize(
    "template", ["path,class\n{}", "\ufeffChecked by us;\r\nFile;Label;note\r\n{}\r\n;;\r\n", "class\tpath\n{}"]
)
def test_a_few_labelled_files_give_an_accuracy_with_its_interval(points_checkpoint, capsys, template):
    write_clouds("new", seed=5)
    rows = [[result.path.as_posix(), result.class_name] for result in predict(points_checkpoint, "new")]
    rows[0][1], rows[1][1] = next(name for name in CLASSES if name != rows[0][1]), ""
    separator = next(mark for mark in "\t;," if mark in template)
    Path("labels.csv").write_bytes(
        template.format("\n".join(separator.join(row[:: -1 if separator == "\t" else 1]) for row in rows)).encode()
    )
    capsys.readouterr()
    run("test", "--ckpt_path", points_checkpoint, "--labels=labels.csv")
    summary = json.loads(capsys.readouterr().out)
    assert (summary["correct"], summary["total"]) == (10, 11) and summary["interval_95"] == pytest.approx(
        [0.623, 0.984], abs=1e-3
    )


@pytest.mark.parametrize("kind", ["points", "segmentation", "images"])
def test_onnx_runtime_agrees_with_pytorch_at_any_batch_size(request, kind):
    checkpoint = request.getfixturevalue(f"{kind}_checkpoint")
    run("export", "--ckpt_path", checkpoint)
    model, session = load(checkpoint), onnxruntime.InferenceSession("model.onnx")
    assert isinstance(model.backbone, FeaturePyramid) == (kind == "images")
    metadata = session.get_modelmeta().custom_metadata_map
    assert (
        json.loads(metadata["class_names"]) == model.class_names
        and json.loads(metadata["preprocessing"]) == model.preprocessing
    )
    for size in (1, 5):
        inputs = torch.rand(size, *session.get_inputs()[0].shape[1:]) - 0.5
        logits, probabilities = session.run(None, {"inputs": inputs.numpy()})
        np.testing.assert_allclose(logits, model(inputs).detach(), rtol=1e-4, atol=1e-4)
        np.testing.assert_allclose(probabilities.sum(-1), 1, rtol=1e-5)


def test_strays_are_removed_and_counted_unless_that_is_turned_off(points_checkpoint, capsys):
    points = blob(0, np.random.default_rng(0), 200) + 5
    np.save("clean.npy", points), np.save("stray.npy", np.vstack([points, np.zeros((3, 3)), [90, 90, 90]]))
    arguments = ["predict", "--ckpt_path", points_checkpoint, "--input", "clean.npy", "stray.npy", "--overwrite"]
    for flags, is_same in (([], True), (["--remove_strays=false"], False)):
        run(*arguments, *flags)
        assert (table()[0]["confidence"] == table()[1]["confidence"]) == is_same
        assert ("Removed 4 stray or invalid points from 1 of" in capsys.readouterr().out) == is_same


def test_a_rotated_photo_and_a_deep_one_are_prepared_alike_however_they_are_given(images_checkpoint):
    pixels, exif = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8), Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(pixels).save("rotated.png", exif=exif)
    model = load(images_checkpoint)
    model.preprocessing["value_range"] = [0, 1020]
    upright = np.rot90(pixels, -1)
    results = predict(model, ["rotated.png", Image.open("rotated.png"), upright, 4 * upright.astype(np.uint16)])
    assert len(results) == 4 and len({result.probabilities.tobytes() for result in results}) == 1
