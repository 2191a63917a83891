import pytest
import torch
import torch.nn.functional as F

from examples.benchmarks.textbook import TextbookDGCNN
from uda_lightning import ops
from uda_lightning.errors import DataError, SettingError
from uda_lightning.networks import DGCNN, PointNet

EXACT = {"rtol": 1e-9, "atol": 1e-10}


def twins(widths=(6, 7, 9), pooled_width=11, k=5, dtype=torch.float64, device="cpu"):
    factored = DGCNN(widths, pooled_width, k).to(dtype)
    for layer in (*factored.layers, factored.pool):
        torch.nn.init.uniform_(layer.norm.weight, 0.2, 2)
        torch.nn.init.normal_(layer.norm.bias)
        layer.norm.weight.data[::2] *= -1  # scales of both signs
    textbook = TextbookDGCNN(widths, pooled_width, k).to(dtype)
    textbook.copy_from(factored)
    return factored.to(device), textbook.to(device)


def assert_same_step(factored, textbook, points, **tolerance):
    ours, theirs = factored(points), textbook(points)
    torch.testing.assert_close(ours, theirs, **tolerance)
    direction = torch.randn_like(ours)
    for network, outputs in ((factored, ours), (textbook, theirs)):
        network.zero_grad()
        (outputs * direction).sum().backward()
    for layer, convolution, norm in zip(
        [*factored.layers, factored.pool], textbook.convolutions, textbook.norms, strict=True
    ):
        torch.testing.assert_close(layer.linear.weight.grad, convolution.weight.grad.flatten(1), **tolerance)
        torch.testing.assert_close(layer.norm.weight.grad, norm.weight.grad, **tolerance)
        torch.testing.assert_close(layer.norm.bias.grad, norm.bias.grad, **tolerance)
        torch.testing.assert_close(layer.norm.state_dict(), norm.state_dict(), **tolerance)


@pytest.mark.parametrize("duplicates", [False, True])
@pytest.mark.parametrize("size", [5, 70])
def test_equals_the_textbook_network(device, size, duplicates):
    factored, textbook = twins(device=device)
    for training in (True, True, False):
        points = torch.randn(3, size, 3, dtype=torch.float64, device=device) + 2
        if duplicates:
            points[:, -(size // 3) :] = points[:, : size // 3]
        assert_same_step(factored.train(training), textbook.train(training), points, **EXACT)


def test_input_gradients_equal_the_textbook_network(device):
    points = torch.randn(2, 40, 3, dtype=torch.float64, device=device, requires_grad=True)
    ours, theirs = (torch.autograd.grad(network(points).square().sum(), points)[0] for network in twins(device=device))
    torch.testing.assert_close(ours, theirs, **EXACT)


def test_cumulative_statistics_equal_the_textbook_network(device):
    factored, textbook = twins(device=device)
    for module in (*factored.modules(), *textbook.modules()):
        module.momentum = None
    for _ in range(3):
        assert_same_step(factored, textbook, torch.randn(2, 20, 3, dtype=torch.float64, device=device), **EXACT)


def test_the_default_is_the_papers_size():
    assert DGCNN().eval()(torch.randn(2, 64, 3)).shape == (2, 1024)
    assert DGCNN(per_point=True).eval()(torch.randn(2, 64, 3)).shape == (2, 64, 128)


def test_the_point_head_equals_joining_the_features():
    network = DGCNN((6, 7), 11, 5, per_point=True, head_widths=(8, 4)).double().eval()
    points = torch.randn(2, 20, 3, dtype=torch.float64)
    per_point, pooled = network.trunk(points)
    joined = torch.cat([per_point, pooled[:, None].expand(-1, 20, -1)], dim=-1)
    weight = torch.cat([network.head.of_point.weight, network.head.of_cloud.weight], dim=1)
    torch.testing.assert_close(network(points), network.head.layers(joined @ weight.T), **EXACT)


def test_pointnet_equals_its_layers_applied_plainly(both_paths):
    network, points = PointNet((5, 6), 9).double(), torch.randn(3, 20, 3, dtype=torch.float64)
    torch.nn.init.normal_(network.pool.norm.weight)
    rows = network.pool.linear(network.layers(points)).flatten(0, 1)
    plain = F.batch_norm(rows, None, None, network.pool.norm.weight, network.pool.norm.bias, training=True)
    torch.testing.assert_close(network(points), plain.relu().view(3, 20, 9).amax(1), **EXACT)


def test_a_nan_point_shows_in_the_output(device):
    points = torch.randn(2, 30, 3, device=device)
    points[0, 7] = torch.nan
    features = DGCNN((8, 8), 16, 4).to(device).eval()(points)
    assert features[0].isnan().any() and features[1].isfinite().all()


def test_misuse_is_named():
    with pytest.raises(DataError, match=r"\(batch, points, 3\)"):
        DGCNN()(torch.randn(2, 3, 64))
    with pytest.raises(SettingError, match="sync_batchnorm"):
        torch.nn.SyncBatchNorm.convert_sync_batchnorm(DGCNN())(torch.randn(2, 64, 3))


def test_compiles_as_one_graph_to_the_same_results(device):
    torch.compiler.reset()
    factored, textbook = twins(widths=(6, 7), device=device)
    factored.compile(fullgraph=True, backend="aot_eager")
    assert_same_step(factored, textbook, torch.randn(2, 30, 3, dtype=torch.float64, device=device), **EXACT)


def test_both_paths_agree_in_float32_at_a_size_that_uses_the_fast_products():
    network = DGCNN((64, 64), 256)
    features = torch.randn(16, 128, 64, requires_grad=True)
    neighbours = ops.nearest_neighbours(features, 20)

    def step():
        outputs = network.layers[1](features, neighbours)
        pooled = network.pool(torch.cat([features, features.cos()], -1))
        loss = outputs.square().mean() + pooled.square().mean() / 100
        return outputs, pooled, *torch.autograd.grad(loss, (features, network.layers[1].linear.weight))

    fast = step()
    with ops.pytorch_only():
        torch.testing.assert_close(fast, step(), rtol=1e-4, atol=1e-5)
