"""Which columns are x, y, z and the labels. A file gives the truth or an error, and the truth once they are named."""

import warnings
from pathlib import Path

import laspy
import numpy as np
import pytest
import torch

from tests.support import blob, write_bodies, write_clouds
from uda_lightning.data import Domain, PointCloudDataModule, read_points
from uda_lightning.data.points.cloud import AUTO
from uda_lightning.data.points.readers import read_cloud
from uda_lightning.errors import DataError, SettingError

POINTS = np.random.default_rng(0).integers(-4000, 4000, (40, 3)) / 8
SHOWS_THE_OPTION = r'columns="[^"]*x,y,z[^"]*" in Python.*--data\.source_columns.*--columns '


def some_points(random):
    size = random.choice([12, 60, 300])
    return np.round(random.uniform(-1, 1, (size, 3)) * random.uniform(1, 40, 3) + random.choice([0, 50]), 3)


def extra_columns(random, size):
    options = [random.random((size, 1)), random.integers(256, size=(size, 3)), random.uniform(-1, 1, (size, 3))]
    return np.hstack([np.empty((size, 0)), *(option for option in options if random.random() < 0.5)])


def read_or_asked(path, points, columns):
    """Whether the file could be read unasked."""
    np.testing.assert_array_equal(read_points(path, columns=columns), points)
    try:
        found = read_points(path)
    except DataError as error:
        assert "Name its layout" in str(error)
        return False
    np.testing.assert_array_equal(found, points)
    return True


@pytest.mark.parametrize("seed", range(4))
def test_any_table_gives_the_truth_or_asks(seed):
    random = np.random.default_rng(seed)
    for _ in range(60):
        points = some_points(random)
        size = len(points)
        leading = [
            [],
            [np.arange(size) + random.choice([0, 1, 1001])],
            [random.permutation(size)],
            [np.cumsum(random.random(size))],
            [1.7e9 + np.arange(size) // 4 / 10],
        ][random.integers(5)]
        extras = extra_columns(random, size)
        table, names = np.column_stack([*leading, points, extras]), ["t"] * len(leading) + [*"xyz"]
        names += ["_"] * extras.shape[1]
        is_transposed = random.random() < 0.2 and size > len(names)
        header = [[], names, [f"p{name}" for name in names]][0 if is_transposed else random.integers(3)]
        path, separator = random.choice(["a.npy", "a.txt", "a.txt"]), random.choice([" ", ",", ";", "\t"])
        table = table.T if is_transposed else table
        if path == "a.npy":
            np.save(path, table)
        else:
            np.savetxt(
                path, table, "%.17g", separator, header=separator.join(header), comments=random.choice(["", "# "])
            )
        was_read = read_or_asked(path, points, ",".join(names))
        assert was_read or leading or is_transposed or (path == "a.txt" and header not in ([], names))


@pytest.mark.parametrize("seed", range(4))
def test_any_raw_file_gives_the_truth_or_asks(seed):
    random = np.random.default_rng(seed)
    for _ in range(100):
        points = some_points(random).astype("<f4")
        table = np.column_stack([points, extra_columns(random, len(points))]).astype("<f4")
        count = [b"", b"", np.float32(len(points)).tobytes(), np.int32(len(points)).tobytes()][random.integers(4)]
        Path("a.bin").write_bytes(count + table.tobytes())
        read_or_asked("a.bin", points, "x,y,z" + ",_" * (table.shape[1] - 3))


@pytest.mark.parametrize("brightest", [0, 1, 255])
def test_sweeps_of_kitti_and_nuscenes_need_no_option(brightest):
    turn = np.linspace(0, 50, 2000)
    intensity = np.random.default_rng(0).random(2000) * brightest
    table = np.c_[9 * np.cos(turn), 9 * np.sin(turn), turn / 20 - 2, intensity, turn // 7].astype("<f4")
    table[:, :4].tofile("a.bin"), table.tofile("a.pcd.bin")
    np.testing.assert_array_equal(read_points("a.bin"), table[:, :3])
    for columns in (None, "x,y,z,r,g,b"):
        np.testing.assert_array_equal(read_points("a.pcd.bin", columns=columns), table[:, :3])


def test_a_sorted_grid_is_not_taken_for_ids():
    grid = np.stack(np.meshgrid(*[np.arange(1.0, 5)] * 3, indexing="ij"), axis=-1).reshape(-1, 3)
    np.savetxt("a.txt", np.c_[grid, np.ones(64)])
    np.testing.assert_array_equal(read_points("a.txt"), grid)


def test_errors_show_the_option_and_a_wrong_one_is_refused():
    np.savetxt("a.csv", POINTS, delimiter=",", header="z_mm,y_mm,x_mm")
    with pytest.raises(DataError, match=SHOWS_THE_OPTION):
        read_points("a.csv")
    np.testing.assert_array_equal(read_points("a.csv", columns=" Z, Y, X"), POINTS[:, ::-1])
    np.savetxt("wide.txt", np.c_[POINTS, POINTS])
    with pytest.raises(DataError, match="it has 6 columns, but id,x,y,z names 4"):
        read_points("wide.txt", columns="id,x,y,z")
    POINTS.astype("<f4").tofile("a.bin")
    with pytest.raises(DataError, match="not whole rows of 11 float32"):
        read_points("a.bin", columns="x,y,z" + ",_" * 8)
    for columns in ("x,y", "x,y,z,x", "x,,y,z", "x y z", "x,y,z,label,label"):
        with pytest.raises(SettingError, match="x, y and z once each"):
            PointCloudDataModule("a", "b", target_columns=columns)


def test_files_that_leave_no_doubt_ignore_the_option():
    np.savetxt("named.csv", np.c_[POINTS, np.ones(40)], delimiter=",", header="x,y,z,intensity")
    np.save("three.npy", POINTS)
    for name in ("named.csv", "three.npy"):
        np.testing.assert_array_equal(read_points(name, columns="id,x,y,z"), POINTS)


def test_each_domain_has_its_own_columns():
    write_clouds("cad"), write_clouds("scans")
    for path in Path("scans").rglob("*.npy"):
        np.save(path, np.c_[1001 + np.arange(48), np.load(path)])
    with pytest.raises(DataError, match=SHOWS_THE_OPTION):
        PointCloudDataModule("cad", "scans", 16).setup("fit")
    data = PointCloudDataModule("cad", "scans", 16, target_columns="id,x,y,z")
    assert data.content_keys(Domain.TARGET) == data.content_keys(Domain.SOURCE)


def test_an_organised_array_is_a_stack_with_a_warning_or_one_cloud_by_the_option():
    Path("scans").mkdir()
    np.save("scans/a.npy", POINTS.reshape(5, 8, 3))
    with pytest.warns(UserWarning, match=r"a\.npy was taken for a stack of 5 clouds.*organised:x,y,z"):
        assert len(PointCloudDataModule("cad", "scans").catalog(Domain.TARGET).samples) == 5
    for columns, sizes in (("organised:x,y,z", [40]), ("x,y,z", [8] * 5)):
        with warnings.catch_warnings(action="error"):
            data = PointCloudDataModule("cad", "scans", 16, target_columns=columns)
            assert data.summary(Domain.TARGET).points.tolist() == sizes
    np.testing.assert_array_equal(read_points("scans/a.npy", columns="organised:x,y,z"), POINTS)


FOURTH_COLUMNS = {
    "intensities": lambda points, random: np.round(points[:, 2] * 40),
    "rings": lambda points, random: np.argsort(np.argsort(points[:, 2])) * 16 // len(points),
    "return numbers": lambda points, random: random.choice([1, 2, 3], len(points), p=[0.8, 0.15, 0.05]),
    "first returns": lambda points, random: np.ones(len(points)),
}


@pytest.mark.parametrize("suffix", [".npy", ".txt"])
@pytest.mark.parametrize("kind", FOURTH_COLUMNS)
def test_a_fourth_column_that_is_not_labels_is_asked_about(kind, suffix):
    write_bodies("cad"), Path("scans").mkdir()
    random = np.random.default_rng(0)
    points = blob(2, random, 500)
    # One file that does look like labels must not be scored either.
    for name, column in (("a", FOURTH_COLUMNS[kind](points, random)), ("b", 1 + (points[:, 2] > 0))):
        (np.save if suffix == ".npy" else np.savetxt)(f"scans/{name}{suffix}", np.c_[points, column])
    with pytest.raises(DataError, match=r"not taken for labels.*--data\.source_columns x,y,z,label"):
        PointCloudDataModule("scans", "cad", 16, per_point=True).setup("fit")
    data = PointCloudDataModule("cad", "scans", 16, per_point=True, source_columns="x,y,z,label")
    with pytest.warns(UserWarning, match="target's fourth column is not taken for labels"):
        data.setup("fit")
    assert isinstance(data.dataset(Domain.TARGET, [0, 1], training=False)[1], torch.Tensor)
    named = PointCloudDataModule("scans", "cad", 16, per_point=True, source_columns="x,y,z,label")
    assert sum(named.summary(Domain.SOURCE).label_counts.values()) == 1000


def test_a_fourth_column_of_parts_is_taken_and_that_is_said():
    write_bodies("cad")
    with pytest.warns(UserWarning, match="source's fourth column has no name, and is taken for labels"):
        assert PointCloudDataModule("cad", "cad", 16, per_point=True).class_names == ["1", "2", "3"]


@pytest.mark.parametrize(("classes", "is_labelled"), [([1], False), ([0, 1], False), ([1, 7], False), ([1, 2], True)])
def test_unclassified_las_is_unlabelled(classes, is_labelled):
    file = laspy.create(point_format=0)
    file.x, file.y, file.z, file.classification = *POINTS.T, np.resize(classes, 40)
    file.write("a.las")
    assert (read_cloud(Path("a.las"), label_column=AUTO).labels is not None) == is_labelled


def write_semantic_kitti(labels):
    np.c_[POINTS, np.zeros(40)].astype("<f4").tofile("set/velodyne/a.bin")
    (labels + (9 << 16)).astype("<u4").tofile("set/labels/a.label")


def write_shapenet_part(labels):
    np.savetxt("set/points/a.pts", POINTS)
    np.savetxt("set/points_label/a.seg", labels, "%d")


@pytest.mark.parametrize("write", [write_semantic_kitti, write_shapenet_part])
def test_labels_beside_a_cloud_are_read_and_watched_by_the_cache(write):
    def counts():
        return PointCloudDataModule("set", "set", 16, per_point=True).summary(Domain.SOURCE).label_counts

    for folder in ("velodyne", "labels", "points", "points_label"):
        Path("set", folder).mkdir(parents=True)
    write(np.arange(40) % 2 + 10)
    assert counts() == {10: 20, 11: 20}
    (side_file,) = Path("set").glob("*label*/*")
    content = side_file.read_bytes()
    side_file.write_bytes(content[: len(content) // 40] * 40)
    assert counts() == {10: 40}
    side_file.write_bytes(content[: len(content) // 2])
    with pytest.raises(DataError, match=rf"it has 40 points, but .*{side_file.name} has 20 labels"):
        counts()
