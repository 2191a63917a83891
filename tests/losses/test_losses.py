import math

import pytest
import torch
import torch.nn.functional as F

from uda_lightning import losses
from uda_lightning.data import IGNORED
from uda_lightning.networks import ClassStatistics, ConditionalDiscriminator, Encoding

assert_close = torch.testing.assert_close


def double(*shape):
    return torch.randn(*shape, dtype=torch.float64)


def slow_entropy(probabilities):
    return -sum(p * math.log(p) for p in probabilities.tolist())


@pytest.fixture
def augmented():
    """Class statistics with fewer and with more samples than dimensions, and a classifier."""
    labels = torch.tensor([0] * 3 + [1] * 40 + [2] * 10)
    features, origin = double(len(labels), 5) * double(5), double(3, 5)
    statistics = ClassStatistics(3, 5).double()
    statistics.update(features, labels, origin)
    covariances = torch.stack([features[labels == label].T.cov(correction=0) for label in range(3)])
    return statistics, covariances, 0.5 * double(3, 5), double(3)


def test_offsets_equal_the_formula_and_pass_gradient_to_the_classifier(augmented):
    statistics, covariances, weight, _ = augmented
    weight.requires_grad_()
    gaps = [[weight[c] - weight[y] for c in range(3)] for y in range(3)]
    slow = torch.stack(
        [
            torch.stack([gap @ statistics.shift[y] + 0.15 * gap @ covariances[y] @ gap for gap in gaps[y]])
            for y in range(3)
        ]
    )
    fast = statistics.offsets(weight, 0.3)
    assert_close(fast, slow)
    assert_close(*(torch.autograd.grad(table.square().sum(), weight) for table in (fast, slow)))


@pytest.mark.parametrize("strength", [0.0, 0.02, 0.5])
def test_the_augmentation_loss_bounds_monte_carlo_sampling(augmented, strength):
    statistics, covariances, weight, bias = augmented
    features, labels = double(6, 5), torch.arange(6) % 3
    loss = losses.augmentation_loss(features @ weight.T + bias, labels, statistics.offsets(weight, strength))

    values, vectors = torch.linalg.eigh(covariances[labels])
    noise = (vectors * values.clamp_min(0).sqrt()[:, None]) @ double(6, 5, 200_000)
    logits = ((features + statistics.shift[labels])[..., None] + strength**0.5 * noise).mT @ weight.T + bias
    sampled = -logits.log_softmax(-1)[torch.arange(6), :, labels]
    assert sampled.mean() <= loss + 1e-12
    # The bound is Jensen's: the logarithm of the mean, where the true loss is the mean of the logarithm.
    assert sampled.exp().mean(1).log().mean().item() == pytest.approx(loss.item(), rel=0.01)


def test_cross_entropy_leaves_out_ignored_labels():
    logits, labels = double(2, 5, 4), torch.randint(4, (2, 5))
    labels[0, :3] = IGNORED
    assert_close(losses.cross_entropy(logits, labels), F.cross_entropy(logits.mT, labels))
    assert losses.cross_entropy(logits, torch.full_like(labels, IGNORED)) == 0


def test_mixed_cross_entropy_is_that_of_the_mixed_label():
    logits, (first, second), share = double(6, 4), torch.randint(4, (2, 6)), torch.rand(6).double()
    mixed = share[:, None] * F.one_hot(first, 4) + (1 - share[:, None]) * F.one_hot(second, 4)
    assert_close(losses.mixed_cross_entropy(logits, first, second, share), F.cross_entropy(logits, mixed))
    assert_close(losses.soft_cross_entropy(logits, mixed).mean(), F.cross_entropy(logits, mixed))


def test_the_prototype_loss_is_cross_entropy_on_cosines():
    features, means, labels = double(7, 5), double(3, 5), torch.randint(3, (7,))
    cosines = F.cosine_similarity(features[:, None], means, dim=-1)
    assert_close(losses.prototype_loss(features, means, labels, 2.0), F.cross_entropy(cosines / 2, labels))


def test_information_loss():
    logits = double(9, 4)
    probabilities = logits.softmax(1)
    slow = sum(map(slow_entropy, probabilities)) / 9 - slow_entropy(probabilities.mean(0))
    assert losses.information_loss(logits).item() == pytest.approx(slow)
    assert losses.information_loss(1e4 * torch.eye(4)).item() == pytest.approx(-math.log(4))
    assert losses.information_loss(torch.zeros(5, 4)).item() == pytest.approx(0, abs=1e-6)


def test_class_confusion():
    logits = double(9, 4)
    softened = (logits / 2.5).softmax(1)
    weights = torch.tensor([1 + math.exp(-slow_entropy(row)) for row in softened], dtype=torch.float64)
    matrix = softened.T @ torch.diag(9 * weights / weights.sum()) @ softened
    matrix = matrix / matrix.sum(1, keepdim=True)
    assert_close(losses.class_confusion(logits), (matrix.sum() - matrix.trace()) / 4)
    assert losses.class_confusion(torch.zeros(5, 4)).item() == pytest.approx(0.75)
    assert losses.class_confusion(1e4 * torch.eye(4)) == 0


def slow_kernel(rows):
    distances = (rows[:, None] - rows).square().sum(-1)
    bandwidth = distances.detach().sum() / (len(rows) ** 2 - len(rows))
    return sum(torch.exp(-distances / (2.0**power * bandwidth)) for power in range(-2, 3))


def test_mmd():
    source, target = double(5, 3).requires_grad_(), double(7, 3) + 1
    kernel = slow_kernel(torch.cat([source, target]))
    slow = kernel[:5, :5].mean() + kernel[5:, 5:].mean() - 2 * kernel[:5, 5:].mean()
    fast = losses.mmd(losses.gaussian_kernels(source, target), 5)
    assert_close(fast, slow)
    assert_close(torch.autograd.grad(fast, source), torch.autograd.grad(slow, source))
    assert losses.mmd(losses.gaussian_kernels(source, source), 5).item() == pytest.approx(0, abs=1e-12)
    assert losses.mmd(losses.gaussian_kernels(*double(2, 32, 256)), 32).item() == pytest.approx(0.19, abs=0.03)
    assert losses.gaussian_kernels(torch.zeros(1, 1), torch.ones(1, 1), [0.5])[0, 1].item() == pytest.approx(
        math.exp(-1)
    )


def test_class_conditional_mmd():
    source, target, labels = double(6, 3), double(5, 3), torch.tensor([0, 0, 1, 1, 1, 3])
    probabilities = (double(5, 4) + 9 * F.one_hot(torch.tensor([0, 1, 1, 2, 0]), 4)).softmax(1)
    kernel, slow = slow_kernel(torch.cat([source, target])), 0
    for shared in (0, 1):
        ours, theirs = (column / column.sum() for column in ((labels == shared).double(), probabilities[:, shared]))
        slow += ours @ kernel[:6, :6] @ ours + theirs @ kernel[6:, 6:] @ theirs - 2 * ours @ kernel[:6, 6:] @ theirs
    assert_close(losses.class_conditional_mmd(kernel, labels, probabilities), slow / 2)
    assert losses.class_conditional_mmd(kernel, torch.full((6,), 3), probabilities) == 0


def test_domain_loss_and_reversal():
    source, target, weights = double(4), double(4), torch.rand(8).double()
    each = F.binary_cross_entropy_with_logits(
        torch.cat([source, target]), (torch.arange(8) < 4).double(), reduction="none"
    )
    assert_close(losses.domain_loss(source, target), each.mean())
    assert_close(losses.domain_loss(source, target, weights), (each * weights).sum() / weights.sum())
    assert losses.domain_loss(torch.zeros(3), torch.zeros(3)).item() == pytest.approx(math.log(2))
    assert_close(losses.certainty_weights(torch.tensor([[0.0, 0.0], [99.0, 0.0]])), torch.tensor([1.5, 2.0]))
    reversed_ = losses.reverse_gradient(source.requires_grad_(), 0.3)
    assert torch.equal(reversed_, source)
    assert_close(torch.autograd.grad(reversed_.sum(), source)[0], torch.full_like(source, -0.3))


def test_the_randomised_map_keeps_the_exact_maps_inner_products():
    features, probabilities = double(4, 6), double(4, 3).softmax(1)
    exact = losses.multilinear_map(features, probabilities)
    assert_close(exact[2], torch.outer(probabilities[2], features[2]).flatten())
    estimate = losses.randomised_multilinear_map(features, probabilities, double(6, 400_000), double(3, 400_000))
    assert_close(estimate @ estimate.T, exact @ exact.T, rtol=0.03, atol=0.03)


def test_a_large_map_is_randomised_by_saved_matrices():
    adversary = ConditionalDiscriminator(6, 3, 8, largest_exact_map=17, random_map_width=10)
    assert adversary.state_dict()["of_features"].shape == (6, 10)
    assert adversary(*[Encoding(torch.randn(4, 6), torch.randn(4, 3))] * 2, 1.0).isfinite()
    assert "of_features" not in ConditionalDiscriminator(6, 3, 8, largest_exact_map=18).state_dict()


def test_chamfer_distance_equals_brute_force():
    first, second, mask = double(3, 30, 3).requires_grad_(), double(3, 30, 3), torch.rand(3, 30) < 0.4
    mask[1] = False
    tables = [(first[cloud, mask[cloud], None] - second[cloud, mask[cloud]]).square().sum(-1) for cloud in (0, 2)]
    slow = sum(table.amin(0).mean() + table.amin(1).mean() for table in tables) / 2
    fast = losses.chamfer_distance(first, second, mask)
    assert_close(fast, slow)
    assert_close(torch.autograd.grad(fast, first), torch.autograd.grad(slow, first))
    assert losses.chamfer_distance(second, second.flip(1)) == 0


HARD_CASES = {
    "source": lambda features, logits, labels: losses.cross_entropy(logits, labels),
    "augmentation": lambda features, logits, labels: losses.augmentation_loss(
        logits, labels, losses.augmentation_offsets(features[:4], features[:4], features, labels, 0.25)
    ),
    "prototype": lambda features, logits, labels: losses.prototype_loss(features, features.detach()[:4], labels, 2.0),
    "information": lambda features, logits, labels: losses.information_loss(logits),
    "confusion": lambda features, logits, labels: losses.class_confusion(logits),
    "mmd": lambda features, logits, labels: losses.mmd(losses.gaussian_kernels(features, features), 6),
    "class_mmd": lambda features, logits, labels: losses.class_conditional_mmd(
        losses.gaussian_kernels(features, features), labels, losses.probabilities_of(logits)
    ),
    "domain": lambda features, logits, labels: losses.domain_loss(
        -logits[:, 0], logits[:, 0], losses.certainty_weights(logits).repeat(2)
    ),
    "conditional": lambda features, logits, labels: ConditionalDiscriminator(8, 4, 8)(
        *[Encoding(features, logits)] * 2, 1.0, True
    ),
    "chamfer": lambda features, logits, labels: losses.chamfer_distance(features[None, :, :3], features[None, :, 3:6]),
}


@pytest.mark.parametrize("value", [0.0, 300.0])
@pytest.mark.parametrize("name", HARD_CASES)
def test_finite_in_bf16_with_identical_features_saturated_logits_and_no_shared_class(name, value):
    features = torch.full((6, 8), value, dtype=torch.bfloat16, requires_grad=True)
    logits = torch.tensor([[3e4, -3e4, -3e4, -3e4]] * 6, dtype=torch.bfloat16, requires_grad=True)
    with torch.autocast("cpu", torch.bfloat16):
        loss = HARD_CASES[name](features, logits, torch.ones(6, dtype=torch.long))
    assert loss.dtype == torch.float32 and loss.isfinite()
    assert all(
        gradient.isfinite().all() for gradient in torch.autograd.grad(loss, (features, logits), materialize_grads=True)
    )
