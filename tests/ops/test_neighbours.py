import numpy as np
import pytest
import torch
import torch.nn.functional as F

from uda_lightning import ops
from uda_lightning.ops.geometry import squared_distances
from uda_lightning.ops.neighbours import most_similar


@pytest.mark.parametrize("seed", range(25))
def test_neighbours_are_the_nearest(device, seed):
    random = np.random.default_rng(seed)
    size, k = int(random.choice([1, 2, 7, 63, 64, 65, 200, 600])), int(random.choice([1, 3, 20, 64, 90]))
    points = torch.tensor(random.normal(size=(2, size, random.integers(1, 9))), device=device)
    if seed % 3 == 0:
        points = points.round()  # many exact ties
    found = ops.nearest_neighbours(points, k)
    distances = (points[:, :, None] - points[:, None]).square().sum(-1)
    assert found.shape == (2, size, min(k, size))
    assert (found.sort().values.diff() > 0).all()
    torch.testing.assert_close(distances.gather(2, found).sort().values, distances.sort().values[..., :k])


def test_blocks_do_not_change_the_neighbours(device, monkeypatch):
    points = torch.randn(3, 150, 4, dtype=torch.float64, device=device)
    whole = ops.nearest_neighbours(points, 6).sort().values
    monkeypatch.setattr("uda_lightning.ops.neighbours._BLOCK", 3000)
    monkeypatch.setattr("uda_lightning.ops.cpu._BLOCK", 12_000)
    assert torch.equal(ops.nearest_neighbours(points, 6).sort().values, whole)


@pytest.mark.parametrize("bad", [torch.nan, torch.inf])
def test_indices_stay_in_range_whatever_the_values(device, bad):
    points = torch.randn(2, 100, 3, device=device)
    points[0], points[1, ::2] = bad, bad
    found = ops.nearest_neighbours(points, 8)
    assert found.min() >= 0 and found.max() < 100


@pytest.mark.parametrize(("size", "width"), [(1024, 3), (1000, 64), (2500, 130)])
def test_neighbours_in_float32_are_the_nearest_but_for_rounding(device, size, width):
    points = torch.randn(2, size, width).to(device)
    exact = torch.cdist(points.double(), points.double(), compute_mode="donot_use_mm_for_euclid_dist").square()
    found = exact.gather(2, ops.nearest_neighbours(points, 20)).sort().values
    torch.testing.assert_close(found, exact.sort().values[..., :20], atol=1e-5, rtol=1e-4)


def assert_same_with_gradients(fast, slow, inputs, **tolerance):
    direction = torch.randn_like(fast)
    gradients = [
        torch.autograd.grad(side, inputs, direction, retain_graph=True, materialize_grads=True) for side in (fast, slow)
    ]
    torch.testing.assert_close((fast, gradients[0]), (slow, gradients[1]), **tolerance)


@pytest.mark.parametrize("k", [1, 4, 7])
def test_reductions_and_their_gradients_equal_gathering(device, k):
    values, weight, (scale, shift) = inputs = [
        torch.randn(shape, dtype=torch.float64, device=device, requires_grad=True)
        for shape in [(2, 70, 10), (300, 10), (2, 5)]
    ]
    links = torch.rand(2, 70, 70, device=device).argsort()[..., :k]
    edges = values[torch.arange(2)[:, None, None], links][..., :5] + values[:, :, None, 5:]
    normalised = F.batch_norm(edges.flatten(0, 2), None, None, scale, shift, training=True).view_as(edges)
    outputs, statistics = ops.normalised_edge_max(values, links, scale, shift, 1e-5, 0.2)
    torch.testing.assert_close(statistics.flip(0), torch.stack(torch.var_mean(edges, (0, 1, 2), correction=0)))
    assert_same_with_gradients(outputs, F.leaky_relu(normalised, 0.2).amax(2), inputs)
    assert_same_with_gradients(ops.edge_max(values, links, 0.2), F.leaky_relu(edges, 0.2).amax(2), inputs)
    assert_same_with_gradients(ops.linear_max(values, weight), (values @ weight.T).amax(1), inputs)


@pytest.mark.parametrize("rows", [4096, 4099])
def test_fast_products_equal_plain_ones(device, rows):
    left, weight, bias = inputs = [
        torch.randn(shape).to(device).requires_grad_() for shape in [(rows, 48), (56, 48), 56]
    ]
    for fast, slow in [
        (ops.linear(left, weight, bias), left @ weight.T + bias),
        *zip(ops.moments(left), (left.mean(0), left.T.cov(correction=0)), strict=True),
    ]:
        assert_same_with_gradients(fast, slow, inputs, rtol=1e-4, atol=1e-3)


def test_the_custom_operators_keep_pytorchs_rules():
    halves, norm, weight = (torch.randn(shape, requires_grad=True) for shape in [(2, 9, 6), (2, 3), (4, 6)])
    links, operators = ops.nearest_neighbours(halves, 3), torch.ops.uda_lightning
    torch.library.opcheck(operators.nearest_neighbours, (halves.detach(), 3))
    torch.library.opcheck(operators.edge_max, (halves, links, norm, 1e-5, 0.2, True))
    torch.library.opcheck(operators.edge_max, (halves, links, None, 0.0, 0.2, True))
    torch.library.opcheck(operators.linear_max, (halves, weight, False))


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
def test_neighbours_are_found_far_from_the_origin(device, offset):
    points = torch.rand(2, 400, 3).to(device) + offset
    exact = torch.cdist(points.double(), points.double(), compute_mode="donot_use_mm_for_euclid_dist")
    found = exact.gather(2, ops.nearest_neighbours(points, 8)).sort().values
    torch.testing.assert_close(found, exact.sort().values[..., :8], atol=1e-5, rtol=0)
    nearest = exact[:, :50, 50:].gather(2, ops.nearest_in(points[:, :50], points[:, 50:])[..., None])[..., 0]
    torch.testing.assert_close(nearest, exact[:, :50, 50:].amin(2), atol=1e-5, rtol=0)
    torch.testing.assert_close(squared_distances(points, points).double(), exact.square(), atol=1e-5, rtol=0)


@pytest.mark.parametrize("count", [1, 2, 11, 150, 333])
def test_the_most_similar_rows_are_found_from_half_of_the_products(count, monkeypatch):
    monkeypatch.setattr("uda_lightning.ops.cpu._SIDE", 100)
    rows, k = F.normalize(torch.randn(count, 9), dim=1), max(1, min(10, count - 1))
    expected = (rows @ rows.T).fill_diagonal_(-1).topk(k)
    torch.testing.assert_close(most_similar(rows, k), tuple(expected))
