import os
import shutil
import signal
import subprocess
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch

from tests.support import CLASSES, write_bodies, write_clouds, write_shards
from uda_lightning.data import IGNORED, Domain, PointCloudDataModule
from uda_lightning.data.cache import cached_array
from uda_lightning.data.points import records
from uda_lightning.errors import DataError


def prepared(source="cad", target="scans", **options):
    data = PointCloudDataModule(source, target, **{"num_points": 16, **options})
    data.setup("fit")
    return data


def training_points(data):
    return torch.cat([batch.inputs for batch in data.pool_dataloader(Domain.TARGET)])


@pytest.mark.parametrize(
    ("write", "sizes"),
    [
        (lambda root: write_clouds(root, count=10), {"train": 27, "val": 3}),
        (lambda root: write_clouds(root, splits=("train", "test")), {"train": 12, "test": 12}),
        (lambda root: write_clouds(root, splits=("Train", "valid"), split_first=True), {"train": 12, "val": 12}),
        (lambda root: write_clouds(f"{root}/wrapper", splits=("train", "test")), {"train": 12, "test": 12}),
        (lambda root: write_shards(root, names=CLASSES), {"train": 12, "test": 12}),
    ],
)
def test_source_layouts(write, sizes):
    write("cad")
    write_clouds("scans", suffix=".xyz", flat=True)
    for clutter in (".DS_Store", "._0_0.xyz", "README.txt", "labels.csv", "photo.jpg", "out.features.npy"):
        Path("scans", clutter).write_text("not points")
    data = prepared()
    assert data.class_names == list(CLASSES) and data.split_sizes() == {"source": sizes, "target": {"train": 12}}
    for batch in data.pool_dataloader(Domain.SOURCE):
        assert torch.equal(batch.inputs.std(1).argmax(1), batch.labels)


def test_classes_are_matched_by_name_across_several_folders():
    write_clouds("first", ("bed", "chair")), write_clouds("second", ("cafe\u0301",))
    write_shards("scans", 2, names=("café", "bed"))
    data = prepared(["first", "second"])
    assert data.class_names == ["bed", "café", "chair"] and data.labels(Domain.TARGET)[:2] == [1, 0]


def test_the_targets_folders_do_not_shape_training():
    write_clouds("cad"), write_clouds("scans", seed=1), write_clouds("flat", seed=1, flat=True)
    shutil.copytree("scans", "swapped")
    (
        Path("swapped/bed").rename("swapped/other"),
        Path("swapped/table").rename("swapped/bed"),
        Path("swapped/other").rename("swapped/table"),
    )
    expected = training_points(prepared())
    assert all(torch.equal(training_points(prepared(target=name)), expected) for name in ("flat", "swapped"))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda: shutil.rmtree("scans"), "scans does not exist"),
        (lambda: [path.unlink() for path in Path("scans").rglob("*.npy")], "scans has no files"),
        (lambda: Path("scans/bed").rename("scans/Bed"), "not among bed, chair, table: Bed"),
        (lambda: np.save("scans/bed/0_1.npy", np.full((9, 3), np.nan)), r"0_1\.npy: all of its points are NaN"),
        (lambda: np.save("cad/bed/0_1.npy", np.ones((9, 3))), r"0_1\.npy: all of its points are in one place"),
        (
            lambda: (shutil.rmtree("cad"), write_clouds("cad", splits=("train", "eval"), split_first=True)),
            "or test: eval",
        ),
        (lambda: (shutil.rmtree("cad"), write_clouds("cad", splits=("train", "extra"))), "or test: extra"),
        (lambda: np.save("cad/loose.npy", np.eye(3)), r"have none: cad.loose\.npy"),
        (lambda: [shutil.rmtree(f"cad/{name}") for name in CLASSES[1:]], "only one class"),
        (lambda: (shutil.rmtree("scans"), write_shards("scans")), "Give class_names"),
        (lambda: (shutil.rmtree("scans"), write_clouds("scans", splits=("test",))), "no training split"),
    ],
)
def test_bad_folders_stop_before_training_with_the_cause(spoil, message):
    write_clouds("cad"), write_clouds("scans")
    spoil()
    with pytest.raises(DataError, match=message):
        prepared()


def test_folders_that_are_not_classes_and_numbers_that_have_names():
    write_clouds("cad"), write_clouds("days", ("monday", "tuesday")), write_shards("numbered")
    assert set(prepared(target="days", target_labelled=False).labels(Domain.TARGET)) == {None}
    assert prepared(target="numbered", class_names=["table", "bed", "chair"]).labels(Domain.SOURCE)[0] == 1


def test_segmentation_takes_any_ids_and_an_unlabelled_target():
    write_bodies("cad", ids=(40, -1, 7, 255)), write_bodies("scans", labelled=False)
    data = prepared(per_point=True, ignore_label=255, normalize="none", num_points=64)
    batch = next(iter(data.pool_dataloader(Domain.SOURCE)))
    heights = torch.bucketize(batch.inputs[..., 2].contiguous(), torch.tensor([-0.625, 0, 0.625]))
    assert data.class_names == ["-1", "7", "40"] and torch.equal(
        batch.labels, torch.tensor([2, 0, 1, IGNORED])[heights]
    )
    assert not hasattr(next(iter(data.test_dataloader()[1])), "labels")


def test_segmentation_names_missing_and_unknown_labels():
    write_bodies("cad"), write_bodies("bare", labelled=False), write_bodies("scans", ids=(1, 2, 9))
    with pytest.raises(DataError, match="not among 1, 2, 3: 9"):
        prepared(per_point=True)
    with pytest.raises(DataError, match="label_column"):
        prepared("bare", per_point=True)


def test_the_cache_is_rebuilt_only_when_a_file_or_a_setting_changes(monkeypatch):
    write_clouds("cad"), write_clouds("scans", seed=1)
    before = {path: path.stat().st_mtime_ns for path in Path().rglob("*")}
    first = training_points(prepared())
    assert {path: path.stat().st_mtime_ns for path in Path().rglob("*")} == before  # so the data may be read-only
    with monkeypatch.context() as patch:
        patch.setattr(records, "read_cloud", None)
        assert torch.equal(training_points(prepared()), first)
    assert not torch.equal(training_points(prepared(target_up_axis="y")), first)
    changed = Path("scans/bed/0_0.npy")
    np.save(changed, np.load(changed)[:, ::-1])
    os.utime(changed, ns=(before[changed],) * 2)
    assert not torch.equal(training_points(prepared()), first)


def test_parallel_and_serial_preparation_agree(monkeypatch):
    write_clouds("cad"), write_clouds("scans", count=50), write_clouds("copy", count=50)
    serial = training_points(prepared())
    monkeypatch.setattr(torch, "get_num_threads", lambda: 2)
    assert torch.equal(training_points(prepared(target="copy")), serial)
    Path("copy/bed/0_3.npy").write_bytes(b"")
    with pytest.raises(DataError, match=r"^Cannot read copy.bed.0_3\.npy: it is empty"):
        prepared(target="copy")


BUILDER = """
import sys, numpy as np
from uda_lightning.data.cache import cached_array
def rows():
    yield np.zeros(50_000, np.int64)
    print("halfway", flush=True)
    sys.stdin.readline()
    yield np.ones(50_000, np.int64)
cached_array(sys.argv[1], 100_000, np.dtype(np.int64), rows)
"""


@pytest.mark.parametrize("killed", [True, False])
def test_a_second_builder_waits_for_the_first_or_takes_over_from_a_dead_one(killed):
    import threading

    with subprocess.Popen(
        [sys.executable, "-c", BUILDER, f"key{killed}"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
    ) as first:
        assert first.stdout.readline().strip() == b"halfway"
        threading.Timer(0.3, (lambda: first.send_signal(signal.SIGKILL)) if killed else first.stdin.close).start()
        rows = cached_array(f"key{killed}", 100_000, np.dtype(np.int64), lambda: [np.full(100_000, 7)]).rows
    assert rows.sum() == (700_000 if killed else 50_000)


def test_a_data_set_is_never_held_in_memory():
    write_clouds("cad"), write_clouds("scans", count=100)
    prepared(target="cad")
    tracemalloc.start()
    data = prepared(num_points=8192)
    sum(len(batch.inputs) for batch in data.pool_dataloader(Domain.TARGET))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 300 * 8192 * 12 / 4
