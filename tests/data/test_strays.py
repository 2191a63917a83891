import re
from pathlib import Path

import laspy
import numpy as np
import pytest
import trimesh

from tests.support import REAL_DATA, REPOSITORY, needs_real_data, write_bodies, write_clouds
from uda_lightning.data import Domain, GraspNetPC10, PointCloudDataModule, PointDA10, PointSegDA, read_points
from uda_lightning.data.points.cloud import Cloud
from uda_lightning.data.points.preparation import PointPreparation
from uda_lightning.data.points.readers import read_cloud

PREPARE, KEEP_ALL = PointPreparation(64), PointPreparation(64, remove_strays=False)


def table(random, size=1000):
    """A top, and four thin legs with few points."""
    feet = np.repeat([[0, 0], [0, 1], [2, 0], [2, 1]], 8, axis=0)
    return np.vstack([random.random((size, 3)) * (2, 1, 0.05) + (0, 0, 1), np.c_[feet, random.random(32)]])


def sweep(random):
    """The ground around a LiDAR, ever sparser with distance."""
    turn, reach = random.uniform(0, 2 * np.pi, 5000), np.minimum(2 + random.exponential(8, 5000), 60)
    return np.c_[reach * np.cos(turn), reach * np.sin(turn), random.normal(-2, 0.02, 5000)]


def far_places(random, count):
    directions = random.normal(size=(count, 3))
    return directions / np.linalg.norm(directions, axis=1, keepdims=True) * random.uniform(4, 100, (count, 1))


CLEAN = {
    "thin legs": table,
    "a corner at the origin": lambda random: np.vstack([random.random((200, 3)), [0, 0, 0]]),
    "every point repeated": lambda random: np.tile(np.vstack([random.random((200, 3)), [0, 0, 0]]), (3, 1)),
    "a mast": lambda random: np.vstack([table(random), np.linspace((1, 0.5, 1), (1, 0.5, 7), 20)]),
    "a sparse far wall": lambda random: np.vstack([table(random), random.random((50, 3)) * (0, 3, 1.5) + (5, -1, 0)]),
    "two objects": lambda random: np.vstack([table(random), table(random, 60) + 20]),
    "a sweep": sweep,
    "a few points": lambda random: np.vstack([random.random((8, 3)) + 9, [0, 0, 0]]),
}
STRAYS = {
    "one zero": lambda random, centre: np.zeros((1, 3)),
    "a few zeros": lambda random, centre: np.zeros((4, 3)),
    "mostly zeros": lambda random, centre: np.zeros((3000, 3)),
    "one far point": lambda random, centre: centre + far_places(random, 1),
    "scattered points": lambda random, centre: centre + far_places(random, 10),
    "a clump": lambda random, centre: centre + far_places(random, 1) + random.normal(0, 0.1, (30, 3)),
    "all at once": lambda random, centre: np.vstack([np.zeros((99, 3)), centre + far_places(random, 3), [np.nan] * 3]),
}


def spoiled(kind, seed):
    random = np.random.default_rng(seed)
    clean = table(random) + random.choice([-1, 1], 3) * random.uniform(3, 9, 3)
    strays = STRAYS[kind](random, clean.mean(0))
    return clean, np.insert(clean, random.integers(len(clean), size=len(strays)), strays, axis=0)


@pytest.mark.parametrize("kind", CLEAN)
def test_a_clean_cloud_is_not_changed_at_all(kind):
    for seed in range(10):
        cloud = Cloud(CLEAN[kind](np.random.default_rng(seed)))
        assert PREPARE(cloud).removed_points == 0
        np.testing.assert_array_equal(PREPARE(cloud).points, KEEP_ALL(cloud).points)


@pytest.mark.parametrize("kind", STRAYS)
def test_a_cloud_with_strays_is_prepared_as_the_clean_one(kind):
    for seed in range(10):
        clean, points = spoiled(kind, seed)
        prepared = PREPARE(Cloud(points))
        np.testing.assert_array_equal(prepared.points, KEEP_ALL(Cloud(clean)).points)
        np.testing.assert_array_equal(prepared.extent, np.ptp(clean, axis=0))
        assert (prepared.file_points, prepared.removed_points) == (len(points), len(points) - len(clean))
        assert KEEP_ALL(Cloud(points)).removed_points == np.isnan(points).any(1).sum()


def test_the_manuals_function_is_the_librarys():
    page = (REPOSITORY / "docs" / "point_clouds.md").read_text(encoding="utf-8")
    exec(re.search(r"```python\n(.*?)```", page, re.DOTALL)[1], snippet := {})
    for seed in range(5):
        random = np.random.default_rng(seed)
        clouds = [make(random) for make in CLEAN.values()] + [spoiled(kind, seed)[1] for kind in STRAYS]
        # Heavy tails and coarse grids put many points on either side of every threshold.
        clouds += [random.standard_t(freedom, (size, 3)) for freedom in (1, 2, 5) for size in (31, 40, 300, 5000)]
        clouds += [np.round(random.normal(shift, 3, (size, 3))) for shift in (0, 3) for size in (100, 5000)]
        for points in clouds:
            np.testing.assert_array_equal(snippet["without_strays"](points), points[PREPARE(Cloud(points)).kept])


def test_reading_drops_zero_returns_and_leaves_outliers():
    points = np.vstack([sweep(np.random.default_rng(0)), [900, 0, 0]])
    np.save("a.npy", np.vstack([np.zeros((5, 3)), points]))
    np.testing.assert_array_equal(read_points("a.npy"), points)


def test_a_meshs_far_part_stays():
    speck = trimesh.creation.box([0.1] * 3).apply_translation((50, 0, 0))
    trimesh.util.concatenate([trimesh.creation.icosphere(), speck]).export("a.ply")
    prepared = PointPreparation(512)(read_cloud(Path("a.ply")))
    assert prepared.removed_points == 0 and prepared.originals[:, 0].max() > 49


@pytest.mark.parametrize("point_format", [0, 6])
def test_las_noise_and_withheld_points_are_invalid(point_format):
    file = laspy.create(point_format=point_format)
    file.x, file.y, file.z = np.arange(1, 19).reshape(3, 6)
    file.classification, file.withheld = [2, 7, 18, 2, 2, 6], np.array([0, 0, 0, 1, 0, 0])
    file.write("a.las")
    assert read_points("a.las")[:, 0].tolist() == [1, 5, 6]
    assert KEEP_ALL(read_cloud(Path("a.las"))).removed_points == 0


def test_a_summary_counts_points_removals_and_labels():
    write_bodies("cad", splits=("train",))
    clouds = [np.load(path) for path in sorted(Path("cad/train").iterdir())]
    np.save("cad/train/1.npy", np.vstack([clouds[1], [90, 0, 0, 77], [np.nan] * 4]))
    data = PointCloudDataModule("cad", "cad", 16, per_point=True, source_columns="x,y,z,label")
    summary = data.summary(Domain.SOURCE)
    assert summary.points.tolist() == [64, 66, 64, 64] and summary.removed_points.tolist() == [0, 2, 0, 0]
    np.testing.assert_array_equal(summary.extents, np.ptp(clouds, axis=1)[:, :3])
    assert summary.label_counts == {label: (np.array(clouds)[..., 3] == label).sum() for label in (1, 2, 3)}
    write_clouds("classes")
    assert PointCloudDataModule("classes", "classes", 16).summary(Domain.TARGET).label_counts == {}


def test_checkpoints_record_only_the_new_settings_that_differ_from_their_defaults():
    usual = {"kind": "points", "num_points": 1024, "normalize": "unit_ball", "up_axis": "z"}
    assert PointCloudDataModule("a", "b", source_columns="z,y,x").preprocessing == usual
    changed = PointCloudDataModule("a", "b", remove_strays=False, target_columns="z,y,x")
    assert changed.preprocessing == {**usual, "remove_strays": False, "columns": "z,y,x"}
    assert not any(preset().preprocessing["remove_strays"] for preset in (PointDA10, GraspNetPC10, PointSegDA))


@needs_real_data
def test_cad_clouds_lose_no_point():
    paths = sorted((REAL_DATA / "modelnet10").rglob("*.pcd"))[::20]
    assert np.mean([PREPARE(read_cloud(path)).removed_points == 0 for path in paths]) >= 0.98
