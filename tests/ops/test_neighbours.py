import numpy as np
import pytest
import torch

from uda_lightning import ops
from uda_lightning.ops import neighbours
from uda_lightning.ops.geometry import squared_distances


@pytest.mark.parametrize("seed", range(25))
def test_neighbours_are_the_nearest(both_paths, seed):
    random = np.random.default_rng(seed)
    size, k = int(random.choice([1, 2, 7, 63, 64, 65, 200, 600])), int(random.choice([1, 3, 20, 64, 90]))
    points = torch.tensor(random.normal(size=(2, size, random.integers(1, 9))))
    if seed % 3 == 0:
        points = points.round()  # many exact ties
    found = ops.nearest_neighbours(points, k)
    distances = (points[:, :, None] - points[:, None]).square().sum(-1)
    assert found.shape == (2, size, min(k, size))
    assert (found.sort().values.diff() > 0).all()
    torch.testing.assert_close(distances.gather(2, found).sort().values, distances.sort().values[..., :k])


def test_blocks_do_not_change_the_neighbours(both_paths, monkeypatch):
    points = torch.randn(3, 150, 4, dtype=torch.float64)
    whole = ops.nearest_neighbours(points, 6).sort().values
    monkeypatch.setattr(neighbours, "_CPU_BLOCK", 1000)
    monkeypatch.setattr(neighbours, "_DEVICE_BLOCK", 3000)
    assert torch.equal(ops.nearest_neighbours(points, 6).sort().values, whole)


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_indices_stay_in_range_whatever_the_values(bad):
    points = torch.randn(2, 100, 3)
    points[0], points[1, ::2] = bad, bad
    found = ops.nearest_neighbours(points, 8)
    assert found.min() >= 0 and found.max() < 100


@pytest.mark.parametrize("k", [1, 4, 7])
def test_reductions_and_their_gradients_equal_gathering(both_paths, k):
    values = torch.randn(2, 70, 10, dtype=torch.float64, requires_grad=True)
    weight = torch.randn(300, 10, dtype=torch.float64, requires_grad=True)
    links = torch.rand(2, 70, 70).argsort()[..., :k]
    gathered = values[torch.arange(2)[:, None, None], links]
    for fast, slow in [
        (ops.neighbour_mean(values, links), gathered.mean(2)),
        (
            ops.edge_max(values, links, 0.2),
            torch.nn.functional.leaky_relu(gathered[..., :5].amax(2) + values[..., 5:], 0.2),
        ),
        (ops.linear_max(values, weight), (values @ weight.T).amax(1)),
    ]:
        torch.testing.assert_close(fast, slow)
        direction = torch.randn_like(fast)
        torch.testing.assert_close(
            *(
                torch.autograd.grad(side, (values, weight), direction, retain_graph=True, materialize_grads=True)
                for side in (fast, slow)
            )
        )


@pytest.mark.parametrize("rows", [4096, 4099])
def test_fast_products_equal_plain_ones(rows):
    left, right, weight, bias = (
        torch.randn(shape, requires_grad=True) for shape in [(rows, 48), (rows, 40), (56, 48), 56]
    )
    for fast, slow in [
        (ops.linear(left, weight, bias), left @ weight.T + bias),
        (ops.gram(left, right), left.T @ right),
        (ops.self_gram(left), left.T @ left),
    ]:
        direction = torch.randn_like(fast)
        gradients = [
            torch.autograd.grad(side, (left, right, weight, bias), direction, materialize_grads=True)
            for side in (fast, slow)
        ]
        torch.testing.assert_close((fast, gradients[0]), (slow, gradients[1]), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("seed", range(5))
def test_each_sampled_point_is_the_farthest_from_those_before(seed):
    points = np.random.default_rng(seed).normal(size=(300, 3)) + 5e6
    chosen = ops.farthest_points(points, 40)
    for step in range(1, 40):
        gaps = np.linalg.norm(points[:, None] - points[chosen[:step]], axis=-1).min(1)
        assert gaps[chosen[step]] == pytest.approx(gaps.max(), rel=1e-5)


def test_a_small_cloud_gives_every_point_before_it_repeats():
    points = np.array([[0, 0, 0], [0, 0, 0], [1, 0, 0], [0, 2, 0.0]])
    chosen = ops.farthest_points(points, 10)
    assert len(chosen) == 10 and sorted(chosen[:4]) == [0, 1, 2, 3]


@pytest.mark.parametrize("offset", [950, 30_000])
def test_neighbours_are_found_far_from_the_origin(both_paths, offset):
    points = torch.rand(2, 400, 3) + offset
    exact = torch.cdist(points.double(), points.double(), compute_mode="donot_use_mm_for_euclid_dist")
    found = exact.gather(2, ops.nearest_neighbours(points, 8)).sort().values
    torch.testing.assert_close(found, exact.sort().values[..., :8], atol=1e-5, rtol=0)
    nearest = exact[:, :50, 50:].gather(2, ops.nearest_in(points[:, :50], points[:, 50:])[..., None])[..., 0]
    torch.testing.assert_close(nearest, exact[:, :50, 50:].amin(2), atol=1e-5, rtol=0)
    torch.testing.assert_close(squared_distances(points, points).double(), exact.square(), atol=1e-5, rtol=0)
