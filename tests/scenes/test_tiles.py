import numpy as np
import pytest
import torch

from tests.support import street
from uda_lightning.data.points.cloud import Cloud
from uda_lightning.data.scenes import grids
from uda_lightning.data.scenes.preparation import ScenePreparation, natural_voxel_size
from uda_lightning.data.scenes.tiles import stitch, tile_of
from uda_lightning.errors import DataError
from uda_lightning.networks import EdgeUNet
from uda_lightning.ops import nearest_neighbours
from uda_lightning.ops.geometry import local_shape


@pytest.mark.parametrize("seed", range(12))
def test_every_point_gets_the_answer_of_its_own_voxel(seed):
    random = np.random.default_rng(seed)
    size = int(random.choice([5, 70, 900, 4000]))
    points = random.normal(size=(size, 3)) * random.lognormal(size=(size, 1)) * (8, 3, 1) + 4e6
    points[::17, :2] = points[0, :2]  # a pole
    points[3] = np.nan
    intensity = random.random((size, 1))
    preparation = ScenePreparation(0.3, 64, attributes=("intensity",))
    scene, voxels = preparation(Cloud(points, attributes={"intensity": intensity}), heading=seed)
    kept = np.arange(size) != 3
    assert voxels[3] == -1 and sorted(set(voxels[kept])) == list(range(len(scene.voxels)))
    places = (points[kept] - np.nanmin(points, 0)) / 0.3
    assert np.abs(scene.voxels["inputs"][voxels[kept], :3] - places).max() <= 1
    assert (scene.cells["stop"] - scene.cells["start"]).max() <= 26

    stitched = stitch(scene, 64, lambda tiles: torch.stack([0 * tiles[..., 5], tiles[..., 5]], -1))
    np.testing.assert_allclose(stitched.confidence, 1 / (1 + np.exp(-np.abs(scene.voxels["inputs"][:, 5]))), rtol=1e-5)


def test_a_tile_holds_its_cell_and_a_rim_with_the_coarsest_voxels_first():
    scene, _ = ScenePreparation(0.2, 256)(Cloud(street()[0]))
    for cell, (start, stop, *_) in enumerate(scene.cells):
        tile = tile_of(scene, cell, 256)
        assert set(range(start, stop)) < set(tile.rows) and len(set(tile.rows)) == 256
        assert (np.diff(scene.voxels["rank"][tile.rows]) <= 0).all() and np.abs(tile.inputs).max() < 60


def test_heights_follow_a_slope_and_ignore_a_reflection():
    random = np.random.default_rng(0)
    ground = random.uniform(0, 200, (40_000, 2))
    points = np.column_stack([ground, 50 + 0.05 * ground[:, 0]])
    points[0, 2] += 30
    points[1, 2] = 0
    heights = grids.heights_above_ground(points, 8)
    assert heights[0] == pytest.approx(30, abs=1) and np.abs(heights[2:]).max() < 1


def test_the_default_voxel_suits_a_room_and_a_survey_in_any_unit():
    random = np.random.default_rng(0)
    room = random.random((300_000, 3)) * (2, 2, 2.7)
    room[np.arange(len(room)), random.integers(3, size=len(room))] = 0
    survey = random.random((100_000, 3)) * (100, 100, 0.1)
    assert 0.035 < natural_voxel_size(room) < 0.05 and 0.4 < natural_voxel_size(survey) < 0.6
    assert natural_voxel_size(survey * 3.28) == pytest.approx(3.28 * natural_voxel_size(survey), rel=0.01)


def test_scenes_that_cannot_be_gridded_are_named():
    points = street()[0]
    with pytest.raises(DataError, match="degrees"):
        ScenePreparation(0.2)(Cloud(points * (1e-5, 1e-5, 1) + (9, 48, 0)))
    with pytest.raises(DataError, match="far outliers"):
        ScenePreparation(0.2)(Cloud(np.vstack([points, [1e7, 0, 0]])))


def test_the_network_does_not_see_where_its_tile_lies():
    network, tiles = EdgeUNet(attributes=1).double().eval(), 5 * torch.randn(2, 200, 4, dtype=torch.float64)
    torch.testing.assert_close(network(tiles + torch.tensor([40, -7, 3, 0])), network(tiles))


def test_local_shape_tells_a_floor_from_a_wall_at_any_heading():
    floor = torch.rand(1, 300, 3, dtype=torch.float64) * torch.tensor([20, 20, 0])
    wall, turned = (
        floor.roll(1, -1),
        floor.roll(1, -1) @ torch.tensor([[0.6, 0.8, 0], [-0.8, 0.6, 0], [0, 0, 1]]).double(),
    )
    of_floor, of_wall, of_turned = (local_shape(one, nearest_neighbours(floor, 12)) for one in (floor, wall, turned))
    torch.testing.assert_close(of_wall, of_turned, atol=1e-4, rtol=0)
    assert of_floor[..., 2].max() < -0.9 and of_wall[..., 2].min() > -0.5


def test_a_stray_below_a_sparse_ground_changes_no_other_height():
    ground = np.column_stack([np.random.default_rng(0).uniform(0, 80, (2000, 2)), np.full(2000, 30.0)])
    heights = grids.heights_above_ground(np.vstack([ground, [[20, 20, 0], [61, 44, 12]]]), 8)
    assert heights.tolist() == [0] * 2000 + [-30, -18]
