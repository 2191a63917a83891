import math

import pytest
import torch

from uda_lightning import ops
from uda_lightning.ops import deformations, geometry


@pytest.fixture
def points():
    return 2 * torch.rand(6, 200, 3) - 1


def test_undoing_a_shuffle_restores_the_cloud(points):
    shuffled, cells = deformations.shuffle_cells(points)
    moves = deformations.cell_centres(cells) - deformations.cell_centres(deformations.cells_of(shuffled))
    torch.testing.assert_close(shuffled + moves, points)
    assert (moves.abs().amax((0, 1)) > 1).all()  # along every axis
    assert all(
        len(before.unique()) == len(after.unique())
        for before, after in zip(cells, deformations.cells_of(shuffled), strict=True)
    )


def test_points_outside_the_cube_join_the_nearest_cell():
    assert deformations.cells_of(torch.tensor([[1.02, 1.0, -1.3], [0.0, 0.0, 0.0]])).tolist() == [24, 13]


@pytest.mark.parametrize("least_share", [0.04, 0.9])
def test_a_collapsed_cell_is_full_enough_and_the_only_change(points, least_share):
    region = deformations.random_cell(points, least_share)
    fullest = torch.stack([cells.bincount().max() for cells in deformations.cells_of(points)])
    assert (region.mask.sum(1) >= fullest.clamp_max(least_share * 200)).all()
    collapsed = deformations.collapse(points, region)
    assert torch.equal(collapsed[~region.mask], points[~region.mask])
    assert (collapsed - region.centre[:, None])[region.mask].std() == pytest.approx(0.0316, rel=0.25)
    assert torch.equal(deformations.cells_of(region.centre), region.cell)


def test_a_flattened_ball_lies_in_a_plane(points):
    region = deformations.random_ball(points, 0.8)
    for cloud, mask in zip(deformations.flatten(points, region), region.mask, strict=True):
        assert (cloud[mask].std(0) < 1e-6).sum() == 1


def test_mixed_turns_have_the_labels_of_their_own_axes(points):
    torch.testing.assert_close(
        deformations.turn(torch.eye(3)[None], torch.tensor([math.pi / 2]), 0)[0, 1], torch.eye(3)[2]
    )
    mixed, quarters, share = deformations.mix_turns(points)
    from_x, from_y = (
        torch.isclose(mixed, deformations.turn(points, quarters[axis] * math.pi / 2, axis), atol=1e-6).all(-1)
        for axis in (0, 1)
    )
    assert (from_x | from_y).all() and not torch.equal(*quarters)
    distinct = quarters.any(0)
    torch.testing.assert_close(from_x.float().mean(1)[distinct], share[distinct])


def test_distortion_is_smooth(points):
    moves = deformations.distort(torch.cat([points, points + 1e-3], dim=1), 0.2, 0.4) - torch.cat(
        [points, points + 1e-3], dim=1
    )
    assert 0.02 < moves.std() < 0.06
    assert (moves[:, :200] - moves[:, 200:]).abs().max() < 2e-3


def test_a_planes_normals(points):
    normal = torch.nn.functional.normalize(torch.randn(6, 1, 3), dim=-1)
    plane = points - (points * normal).sum(-1, keepdim=True) * normal
    assert ((geometry.normals(plane) * normal).sum(-1).abs() > 0.9999).all()
    assert geometry.normals(torch.zeros(1, 30, 3)).isfinite().all()


def test_normals_equal_an_eigensolvers(points):
    offsets = geometry.neighbour_offsets(points, 20)
    centred = offsets - offsets.mean(2, keepdim=True)
    values, vectors = torch.linalg.eigh(centred.mT @ centred)
    distinct = values[..., 1] > 1.1 * values[..., 0]
    assert ((geometry.normals(points) * vectors[..., 0]).sum(-1).abs()[distinct] > 0.999).all()


def test_counts_and_distances_equal_brute_force(points):
    points, queries = points.double(), torch.rand(6, 50, 3).double()
    distances = torch.cdist(points, points)
    assert torch.equal(geometry.count_within(points, 0.4), (distances <= 0.4).sum(-1) - 1)
    spacing = distances.sort().values[..., 1:4].square().mean(-1).sqrt().topk(20).values.mean(1, keepdim=True)
    expected = (torch.cdist(queries, points).amin(-1) - spacing / 2).clamp_min(0)
    torch.testing.assert_close(geometry.distance_to_surface(queries, points), expected)


def test_both_farthest_point_samplers_agree(points):
    assert geometry.spread_points(points, 12).tolist() == [
        ops.farthest_points(cloud.numpy(), 12).tolist() for cloud in points
    ]


def test_the_canonical_pose_ignores_heading_place_and_size_but_not_handedness():
    clouds = torch.rand(6, 64, 3, dtype=torch.float64) ** 2 * torch.tensor([1.0, 0.5, 0.7])
    posed = geometry.canonical_pose(clouds)
    moved = 40 * deformations.turn(clouds, 7 * torch.rand(6, dtype=torch.float64), 2) + 5
    torch.testing.assert_close(geometry.canonical_pose(moved), posed)
    torch.testing.assert_close(geometry.canonical_pose(posed), posed)
    volumes = [(points[:, 1:4] - points[:, :1]).det() for points in (clouds, posed)]
    assert torch.equal(volumes[0].sign(), volumes[1].sign())
    assert geometry.canonical_pose(torch.zeros(1, 8, 3)).isfinite().all()
