import shutil
from pathlib import Path

import numpy as np
import pytest

from tests.support import CLASSES, write_clouds, write_images
from uda_lightning.data import Domain, ImageDataModule, PointCloudDataModule
from uda_lightning.data.catalog import find_files, scan_folder
from uda_lightning.data.classes import source_classes
from uda_lightning.data.points.readers import POINT_SUFFIXES
from uda_lightning.errors import DataError

NOTES = {
    "README.txt": "Scans of 2021, 2022, 2023\n\nA row looks like this:\n0.1 0.2 0.3\nAsk before you share them.\n",
    "notes.txt": "",
    "labels.csv": "id,label,fold,weight\n" + "1,2,0,0.5\n" * 9,
    "predictions.csv": "path,index,class,confidence,x,y\n" + "a.npy,0,x,0.9,0.9,0.1\n" * 9,
    "train_files.txt": "data/train_0.h5\n",
}


def write(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.filterwarnings("error")
def test_a_cloud_is_found_whatever_it_is_called_and_notes_are_not(seed):
    random = np.random.default_rng(seed)
    pick = lambda *options: options[random.integers(len(options))]  # noqa: E731
    folder = write_clouds("cad", count=1) / pick("", "bed")
    write({folder / name: text for name, text in NOTES.items()})
    cloud = folder / pick("note.txt", "notes.txt", "labels.csv", "README.txt", "classes.tsv", "a_files.txt", "a.txt")
    separator, row_name = pick(" ", ",", ";", "\t"), pick([], ["P1"])
    header = pick([], ["x", "y", "z", "label"], ["//X", "Y", "Z"], ["pos_x", "pos_y", "pos_z", "class"], ["My scan"])
    rows = [
        row_name + [pick("{:.3f}", "{:e}").format(value) for value in row]
        for row in random.normal(size=(pick(4, 300), 3))
    ]
    text = "\n".join(map(separator.join, [header, *rows]))
    cloud.write_text(text, encoding=pick("utf-8", "utf-8-sig", "utf-16"), newline=pick("\n", "\r\n"))
    assert set(find_files(Path("cad"), POINT_SUFFIXES)) == {cloud, *Path("cad").rglob("*.npy")}


def test_a_broken_cloud_is_not_taken_for_a_note():
    write({"cad/bed/a.txt": "x y z\n", "cad/bed/cyclist.txt": "", "cad/b.txt": "1 2\n3 4\n"})
    assert len(find_files(Path("cad"), POINT_SUFFIXES)) == 3


@pytest.mark.filterwarnings("error")
def test_modelnet_and_shapenetpart_as_unpacked():
    points = "0.1,0.2,0.3,0,0,1\n" * 5
    write({f"data/modelnet/{name}/{name}_0001.txt": points for name in CLASSES})
    write({"data/modelnet/filelist.txt": "bed/bed_0001.txt\n", "data/modelnet/modelnet10_train.txt": "bed_0001\n"})
    write({f"parts/{synset}/points/a.pts": points for synset in ("02691156", "03001627")})
    write({"parts/02691156/points_label/a.seg": "1\n" * 5, "parts/03001627/labels/a.label": ""})
    write({"parts/synsetoffset2category.txt": "Chair\t03001627\n", "parts/train_test_split/train_list.json": "[]"})
    assert source_classes(scan_folder(Path("data"), POINT_SUFFIXES)) == list(CLASSES)
    assert source_classes(scan_folder(Path("parts"), POINT_SUFFIXES)) == ["02691156", "03001627"]


def test_classes_that_differ_only_in_case_must_be_meant():
    write_clouds("cad"), write_clouds("more", ("Chair",))
    with pytest.raises(DataError, match="'Chair' and 'chair', which differ only in case"):
        PointCloudDataModule(["cad", "more"], "cad").check()
    assert PointCloudDataModule(["cad", "more"], "cad", class_names=[*CLASSES, "Chair"]).labels(Domain.SOURCE)[-1] == 3


@pytest.mark.filterwarnings("ignore:Skipped files")
@pytest.mark.parametrize("domain", ["cad", "scans"])
@pytest.mark.parametrize(
    ("layout", "skipped"),
    [
        ({}, "lamp/a.step"),
        ({}, "lamp/a.json"),
        ({"splits": ("train", "test")}, "lamp/train/a.step"),
        ({"splits": ("train", "test"), "split_first": True}, "train/lamp/a.step"),
    ],
)
def test_a_class_whose_files_were_all_skipped_stops_the_run(domain, layout, skipped):
    write_clouds("cad", count=1, **layout), write_clouds("scans/images", count=1, **layout)
    write({Path(domain, "images" * (domain == "scans"), skipped): "x"})
    with pytest.raises(DataError, match=rf"Every file was skipped in {domain}.*lamp.*a\.(step|json)"):
        PointCloudDataModule("cad", "scans").check()


@pytest.mark.filterwarnings("ignore:Skipped files")
def test_skipped_folders_are_no_loss_where_folders_are_not_classes():
    write_images("photos"), write_images("flat", flat=True), shutil.copytree("photos", "days")
    write({"flat/raw/a.cr2": "x", "days/raw/a.cr2": "x"})
    assert ImageDataModule("photos", "flat").labels(Domain.TARGET) == [None] * 12
    assert ImageDataModule("photos", "days", target_labelled=False).labels(Domain.TARGET) == [None] * 12
