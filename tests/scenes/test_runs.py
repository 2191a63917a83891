import json
import os
import shutil
from pathlib import Path

import laspy
import numpy as np
import onnxruntime
import pytest
from sklearn.metrics import jaccard_score

from tests.support import (
    STREET_CLASSES,
    assert_identical,
    fit_run,
    results_of,
    run,
    street,
    weights_of,
    write_street,
)
from uda_lightning import load, predict, save_cloud
from uda_lightning.data import IGNORED, Domain, SceneDataModule, read_points
from uda_lightning.errors import DataError, SettingError
from uda_lightning.inference import label_with

pytestmark = pytest.mark.filterwarnings("ignore:The model may have collapsed")
THEIR_IDS = {2: 20, 9: 20, 6: 21, 5: 22}
MAPS = [f"--data.source_classes={STREET_CLASSES}", "--data.target_classes={ground: 20, wall: 21, tall tree: [22, 23]}"]
SMALL = ["--config=scenes_cpu.yaml", "--data.num_points=256", "--model.backbone_options.widths=[8,8]"]
SMALL += ["--trainer.max_epochs=3", "--self_training.rounds=1", "--data.source=old.laz", "--data.target=new"]
QUICK = [*SMALL, "--data.steps_per_epoch=2", "--report=false"]


def write_domains():
    (
        write_street("old.laz"),
        write_street("new/a.laz", 1, new_ids=THEIR_IDS),
        write_street("new/b.las", 2, 1500, new_ids=THEIR_IDS),
    )


@pytest.fixture(scope="module")
def folder(tmp_path_factory, private_folders):
    root, before = tmp_path_factory.mktemp("scenes"), Path.cwd()
    os.chdir(root)
    try:
        write_domains()
        return root / fit_run(*SMALL, *MAPS, "--data.steps_per_epoch=20")
    finally:
        os.chdir(before)


@pytest.fixture
def checkpoint(folder):
    return folder / "checkpoints" / "last.ckpt"


def test_scores_are_those_of_the_written_files_over_all_labelled_points(folder):
    results, names = results_of(folder), ("a.laz", "b.las")
    true, predicted = (
        np.concatenate([laspy.read(place / name).classification for name in names])
        for place in (folder.parent.parent / "new", folder / "predictions")
    )
    ious = jaccard_score(true[true != 1], predicted[true != 1], average=None, labels=[20, 21, 22])
    assert [results[f"target_iou_{name}"] for name in ("ground", "wall", "tall tree")] == pytest.approx(ious)
    assert results["target_miou"] == pytest.approx(ious.mean()) and ious.min() > 0.8
    assert results["target_points_scored"] == (true != 1).sum()
    assert results["ignored_points"]["target"] == {"1": (true == 1).sum()}
    assert results["attributes"] == ["intensity", "colour"] and 0 < results["source_points_scored"] < 600
    assert "Target IoU: " in (folder / "report.html").read_text(encoding="utf-8")


def test_the_test_command_repeats_the_scores(folder, checkpoint, capsys):
    run("test", "--ckpt_path", checkpoint)
    assert json.loads(capsys.readouterr().out)["target_miou"] == results_of(folder)["target_miou"]


@pytest.mark.parametrize(("point_format", "name"), [(7, "in.laz"), (3, "in.las"), (8, "in.las")])
def test_a_labelled_copy_keeps_everything_else(checkpoint, point_format, name):
    original = laspy.read(write_street(name, 3, point_format=point_format, new_ids={1: 7}))
    if point_format > 5:
        original.evlrs = laspy.vlrs.vlrlist.VLRList([laspy.VLR("survey", 1, "notes", b"kept")])
        original.write(name)
    content = Path(name).read_bytes()
    run("predict", "--ckpt_path", checkpoint, "--input", name, "--output", "once.laz")
    run("predict", "--ckpt_path", checkpoint, "--input", "once.laz", "--output", "twice.las", "--min_confidence=1")
    once, twice = laspy.read("once.laz"), laspy.read("twice.las")
    assert Path(name).read_bytes() == content
    for copy in (once, twice):
        for field in set(original.point_format.dimension_names) - {"classification"}:
            np.testing.assert_array_equal(copy[field], original[field])
        for setting in ("version", "scales", "offsets", "mins", "maxs", "creation_date"):
            np.testing.assert_array_equal(getattr(copy.header, setting), getattr(original.header, setting))
        assert "UTM zone 32N" in copy.vlrs.get("WktCoordinateSystemVlr")[0].string
        assert point_format < 6 or copy.evlrs[0].record_data == b"kept"
    is_noise, (result,) = np.array(original.classification) == 7, predict(checkpoint, name)
    np.testing.assert_array_equal(once.classification, np.where(is_noise, 7, result.point_labels))
    np.testing.assert_array_equal(once.confidence, result.point_confidence)
    assert set(np.array(twice.classification)[np.array(twice.confidence) < 1]) == {1, 7}
    run("predict", "--ckpt_path", checkpoint, "--input", name, "--output", name, "--overwrite", status=2)
    with pytest.raises(SettingError, match="is the input"):
        save_cloud(result, name, overwrite=True)


def test_ids_that_do_not_fit_an_old_format_go_to_a_field_of_their_own(checkpoint):
    model = load(checkpoint)
    model.preprocessing["label_ids"] = (64, 65, 66)
    (result,) = predict(model, write_street("old.las", point_format=3))
    with pytest.warns(UserWarning, match="holds only 0 to 31"):
        save_cloud(result, "out.las")
    np.testing.assert_array_equal(laspy.read("out.las").predicted_label, result.point_labels)
    np.testing.assert_array_equal(laspy.read("out.las").classification, laspy.read("old.las").classification)


def test_text_and_arrays_get_the_labels_of_the_same_las(checkpoint):
    las = laspy.read(write_street("a.laz", 4))
    table = np.column_stack(
        [las.xyz, las.intensity, *(np.array(las[name]) // 256 for name in ("red", "green", "blue"))]
    )
    np.savetxt("a.csv", table, "%.3f", ",", header="X,Y,Z,Intensity,R,G,B", comments="//")
    first, *others = predict(checkpoint, ["a.laz", "a.csv", table], columns="x,y,z,intensity,r,g,b")
    assert all((other.point_labels == first.point_labels).mean() > 0.995 for other in others)
    save_cloud(others[0], "from_text.laz"), save_cloud(first, "a.ply")
    np.testing.assert_allclose(read_points("from_text.laz"), read_points("a.ply"), atol=1e-6, rtol=0)
    with pytest.warns(UserWarning, match="it has no intensity"):
        assert not predict(checkpoint, table[:, :3])


def test_an_exported_model_labels_tiles_and_says_so(checkpoint, capsys):
    run("export", "--ckpt_path", checkpoint)
    session = onnxruntime.InferenceSession("model.onnx")
    assert "labels tiles" in capsys.readouterr().out
    assert "voxel_size" in session.get_modelmeta().custom_metadata_map["instructions"]
    metadata = {name: json.loads(text) for name, text in session.get_modelmeta().custom_metadata_map.items()}
    settings, scene = metadata["preprocessing"] | metadata["reading"], write_street("a.laz", 5)
    labels = label_with(lambda tiles: session.run(["logits"], {"inputs": tiles})[0], scene, settings)
    assert (labels == predict(checkpoint, scene)[0].point_labels).mean() > 0.998


@pytest.mark.parametrize(
    "method", [["--model.least_spacing_ratio=1"], ["--config=method/ptsfa.yaml", "--self_training.rounds=1"]]
)
def test_target_labels_and_loader_workers_change_nothing(method):
    write_domains()
    labelled = fit_run(*QUICK, *method, *MAPS, "--self_training.rounds=2")
    shutil.rmtree("new")
    blank = dict.fromkeys((2, 9, 6, 5), 1)
    write_street("new/a.laz", 1, new_ids=blank), write_street("new/b.las", 2, 1500, new_ids=blank)
    unlabelled = fit_run(*QUICK, *method, MAPS[0], "--self_training.rounds=2", "--data.num_workers=1")
    assert_identical(weights_of(unlabelled), weights_of(labelled))
    assert "target_miou" not in results_of(unlabelled)
    assert set(laspy.read(unlabelled / "predictions" / "a.laz").classification) <= {2, 6, 5}


def test_a_target_from_the_same_sensor_changes_no_weight(capsys):
    write_street("old.laz"), write_street("new/a.laz", 1), write_street("other/a.laz", 2)
    first, second = (fit_run(*QUICK, "--data.voxel_size=0.5", f"--data.target={name}") for name in ("new", "other"))
    assert_identical(weights_of(first), weights_of(second))
    results, shown = results_of(first), capsys.readouterr()
    assert results["source_alone"] and not results["self_training_epochs"] and results["baseline"] is None
    assert "self-training" not in shown.out + shown.err and "source_only.yaml" not in shown.out


def test_a_labelled_target_without_a_map_is_said_to_be_unscored():
    write_street("old.laz"), write_street("new.laz", 1)
    with pytest.warns(UserWarning, match="not scored without target_classes"):
        SceneDataModule("old.laz", "new.laz", source_classes={"ground": 2, "wall": 6}, num_points=256).setup("test")


def test_no_label_of_the_held_out_area_is_trained_on():
    write_domains()
    data = SceneDataModule("old.laz", "new", num_points=256, voxel_size=0.2)
    splits, scene = data.splits(Domain.SOURCE), data.files(Domain.SOURCE)[0].open()
    assert data.class_names == ["1", "2", "5", "6", "9"] and len(splits.train) + len(splits.val) == len(scene.cells)

    def labelled_voxels(dataset):
        inputs, labels = dataset.take(range(len(dataset)))
        return set(map(tuple, inputs[labels != IGNORED][:, 3:].tolist()))

    trained, held_out = labelled_voxels(splits.pool), labelled_voxels(splits.val)
    assert len(held_out) > 50 and not trained & held_out


def test_pools_are_bounded(monkeypatch):
    monkeypatch.setattr("uda_lightning.data.scenes.datamodule._POOLED_POINTS", 5 * 256)
    write_domains()
    folder = fit_run(*QUICK, "--config=method/ptsfa.yaml", *MAPS)
    assert (
        weights_of(folder)["pool_labels.values"].shape == (5, 256)
        and results_of(folder)["splits"]["source"]["train"] > 5
    )


def test_mistakes_are_named(capsys):
    write_domains()
    for arguments, cause in [
        (["--data.source_classes={ground: 2, car: 30}"], "No source point has an id of car"),
        (["--data.source_classes={ground: 2, wall: [2, 6]}"], "gives the id 2 to two classes"),
        ([MAPS[0], "--data.target_classes={grund: 20}"], "target_classes names grund"),
        (["--data.attributes=[normals]"], "it has no normals"),
        (["--config=method/defrec.yaml"], "no attributes and no scenes"),
        (["--model.scan_like=1"], "not for scenes"),
    ]:
        run("fit", *QUICK, *arguments, status=2)
        assert cause in capsys.readouterr().err
    np.save("bare.npy", street()[0])
    with pytest.raises(DataError, match="No whole-number label"):
        SceneDataModule("bare.npy", "new").check()


def test_inspect_counts_classes(capsys):
    write_domains()
    run("inspect", *SMALL, *MAPS)
    shown = capsys.readouterr().out
    assert "Attributes: intensity, colour" in shown and "Ids in no class: 1." in shown and "Only in" not in shown


def test_a_recipe_for_parts_points_to_the_one_for_scenes():
    write_street("old/a.laz", size=20_000), write_street("new/a.laz", 1)
    with pytest.warns(UserWarning, match="use scenes.yaml"):
        run("inspect", "--config=segmentation_cpu.yaml", "--data.source=old", "--data.target=new")


@pytest.mark.parametrize("oddity", ["name", "version 1.0", "version 1.1", "undescribed bytes", "own confidence"])
def test_old_and_unusual_files_are_copied_whole(checkpoint, oddity):
    las = laspy.read(write_street("in.las", point_format=3))
    if oddity == "own confidence":
        las.add_extra_dim(laspy.ExtraBytesParams("confidence", np.int16, no_data=[-1]))
        las.confidence = np.arange(len(las))
    elif oddity == "undescribed bytes":
        las.add_extra_dim(laspy.ExtraBytesParams("more", np.float32))
    las.write("in.las")
    content = bytearray(Path("in.las").read_bytes())
    if oddity == "name":
        content[26:33] = "Müller".encode()
    elif oddity.startswith("version"):
        content[25] = int(oddity[-1])
    elif oddity == "undescribed bytes":
        content = content.replace(b"LASF_Spec", b"some_tool")
    Path("in.las").write_bytes(content)
    run("predict", "--ckpt_path", checkpoint, "--input=in.las", "--output=out.laz")
    before, after = laspy.read("in.las"), laspy.read("out.laz")
    old, new = (one.points.array.view(np.uint8).reshape(len(las), -1) for one in (before, after))
    np.testing.assert_array_equal(np.delete(new[:, :-4], 15, 1), np.delete(old, 15, 1))  # 15 is the classification
    assert (
        set(after.classification) == {20, 21, 22} and after.header.system_identifier == before.header.system_identifier
    )
    if oddity == "own confidence":
        assert after.vlrs.get("ExtraBytesVlr")[0].extra_bytes_structs[1].no_data == -1 and after.confidence_2.max() <= 1


def test_files_from_the_edge_of_a_survey_change_no_default():
    write_domains()
    whole = SceneDataModule("old.laz", "new/a.laz", num_points=256).preprocessing
    write_street("edge/one.laz", size=1), write_street("edge/few.laz", size=12)
    write_street("bare.laz", new_ids=dict.fromkeys((2, 9, 6, 5), 1))
    data = SceneDataModule(["old.laz", "bare.laz"], ["new/a.laz", "edge"], num_points=256)
    with pytest.warns(UserWarning, match="left out: bare.laz"):
        data.setup("fit")
    assert data.preprocessing == whole and set(data.splits(Domain.SOURCE).train.places[:, 0]) == {0}
    finer = SceneDataModule("old.laz", ["new/a.laz", "edge"], num_points=256, voxel_size=0.2)
    assert finer.target_fingerprint != data.target_fingerprint


def test_a_blank_attribute_is_refused(checkpoint):
    las = laspy.read(write_street("grey.laz"))
    las.red[:] = las.green[:] = las.blue[:] = 0
    las.write("grey.laz")
    with pytest.warns(UserWarning, match="its colour is blank"):
        assert not predict(checkpoint, "grey.laz")


def test_a_class_that_the_target_lacks_gets_an_id_that_means_nothing_else():
    write_domains()
    data = SceneDataModule(
        "old.laz", "new", {"ground": 2, "wall": 6, "tree": 5}, {"ground": [1, 3], "wall": [2, 4, 5, 6]}
    )
    with pytest.warns(UserWarning, match="no id for tree, so it is written as 8"):
        assert data.preprocessing["label_ids"] == (1, 8, 2)
