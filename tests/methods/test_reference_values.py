"""Each method's terms equal its paper's formulas, in value and in gradient.

The gradient shows what a value cannot: a reversal, a stop-gradient, and who learns from a term. Random deformations are
not replayed. Their answers are worked out from the clouds that the backbone was given, so a wrong label shows too.
"""

from types import SimpleNamespace
from unittest import mock

import lightning as L
import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torch.utils.data import TensorDataset

from tests.methods import textbook
from tests.methods.textbook import cross_entropy
from tests.support import fit, small
from uda_lightning import load, methods
from uda_lightning.callbacks import Schedule
from uda_lightning.data import Domain, PairedDataModule
from uda_lightning.evaluation import Outputs
from uda_lightning.networks import DEFORMED
from uda_lightning.ops import deformations, geometry
from uda_lightning.testing import toy_data, toy_model

STRENGTH = 0.6  # λ. It and the weights below differ from 1 and from each other, so that none can stand in for another.
TOLERANCE = 1e-4  # relative; float32 sums in another order
BOTH_TASKS = pytest.mark.parametrize("task", ["points", "segmentation"])
COVERED = set()


def covers(method):
    COVERED.add(method)
    return lambda test: test


def test_every_method_has_a_reference():
    missing = [name for name, method in methods.METHODS.items() if method not in COVERED]
    assert not missing, f"Add a test to this file for {missing}, and mark it with @covers."


def prepared(method, task="points", **arguments):
    """A model in the middle of its run, without dropout, and a batch."""
    model = toy_model(method, task, **{**small(method), **arguments})
    data = toy_data(task, batch_size=12)
    if hasattr(model, "use_pools"):  # which asks a trainer for the phase
        fit(model, data, epochs=3, limit_val_batches=0)
    model.schedule, model.strength = Schedule(epochs=5, warmup_epochs=1, epoch=1), STRENGTH
    for part in model.train().modules():
        if isinstance(part, nn.Dropout):
            part.p = 0.0
    batch = next(iter(data.train_dataloader()))
    spread_predictions(model.network, batch.target.inputs)
    return model, batch


@torch.no_grad()
def spread_predictions(network, inputs):
    """An untrained network gives every sample much the same answer, on which wrong formulas agree with right ones."""
    logits = network(inputs).logits.flatten(0, -2)
    scale = 2 / logits.std(0)
    network.classifier.weight *= scale[:, None]
    network.classifier.bias.sub_(logits.mean(0)).mul_(scale)


def encodings(model, batch):
    return model.network(batch.source.inputs, Domain.SOURCE), model.network(batch.target.inputs, Domain.TARGET)


def observed_losses(model, batch):
    """The terms, and the clouds of each pass through the backbone."""
    with mock.patch.object(model.backbone, "describe_points", wraps=model.backbone.describe_points) as spy:
        return model.losses(batch), [call.args[0] for call in spy.call_args_list]


def gradients_by_part(model, term):
    parameters = {name: value for name, value in model.named_parameters() if value.requires_grad}
    gradients = torch.autograd.grad(term, list(parameters.values()), retain_graph=True, materialize_grads=True)
    parts = {}
    for name, gradient in zip(parameters, gradients, strict=True):
        parts.setdefault(name.removeprefix("network.").partition(".")[0], []).append(gradient.flatten())
    return {part: torch.cat(pieces) for part, pieces in parts.items()}


def assert_terms(model, terms, **references):
    assert terms.keys() == references.keys()
    for name, reference in references.items():
        assert terms[name].item() == pytest.approx(reference.item(), rel=TOLERANCE), f"the value of {name}"
        actual, expected = gradients_by_part(model, terms[name]), gradients_by_part(model, reference)
        assert any(gradient.any() for gradient in expected.values()), f"{name} does nothing on this batch"
        for part, gradient in expected.items():
            error, size = (actual[part] - gradient).norm().item(), gradient.norm().item()
            assert error <= TOLERANCE * size, f"the gradient of {name} in {part}"


@covers(methods.SensorMatching)
@BOTH_TASKS
def test_sensor_matching(task):
    model, batch = prepared(methods.SensorMatching, task)
    model.source_prior.counts.copy_(torch.arange(model.num_classes) * 30 + 8)
    logits = model.network(batch.source.inputs).logits + 0.5 * (model.source_prior.counts + 1).log()
    reference = F.cross_entropy(logits.flatten(0, -2), batch.source.labels.flatten(), label_smoothing=0.1)
    assert_terms(model, model.losses(batch), source=reference)


@covers(methods.SourceOnly)
@covers(methods.AdaBN)
@BOTH_TASKS
@pytest.mark.parametrize("method", [methods.SourceOnly, methods.AdaBN])
def test_the_baselines_learn_the_source_alone(method, task):
    model, batch = prepared(method, task)
    source, _ = encodings(model, batch)
    assert_terms(model, model.losses(batch), source=cross_entropy(source.logits, batch.source.labels))


@covers(methods.SelectiveAdaBN)
@pytest.mark.parametrize(("scale", "is_another_sensor"), [(1.1, False), (1.25, True), (0.8, True)])
def test_selective_adabn_gives_the_target_its_statistics_only_if_its_spacing_differs(scale, is_another_sensor):
    points, labels = toy_data("segmentation").splits(Domain.SOURCE).train.tensors
    data = PairedDataModule(TensorDataset(points, labels), TensorDataset(points * scale), batch_size=12, seed=0)
    model, baseline = (toy_model(method, "segmentation") for method in (methods.SelectiveAdaBN, methods.AdaBN))
    fit(baseline, data, epochs=2, limit_val_batches=0)
    fit(model, data, epochs=2, limit_val_batches=0).save_checkpoint("model.ckpt")
    loaded = load("model.ckpt")
    with torch.no_grad():
        expected = baseline.eval().encode(points, Domain.TARGET if is_another_sensor else Domain.SOURCE).logits
        torch.testing.assert_close(loaded(points), expected)
        torch.testing.assert_close(*(one.encode(points, Domain.SOURCE).logits for one in (loaded, baseline)))


@pytest.mark.parametrize(("method", "domain"), [(methods.SourceOnly, Domain.SOURCE), (methods.AdaBN, Domain.TARGET)])
def test_the_baselines_differ_in_whose_statistics_they_predict_with(method, domain):
    # With a momentum of 1 and a whole domain in a batch, the statistics are exactly that domain's.
    backbone = nn.Sequential(nn.Flatten(), nn.BatchNorm1d(32 * 3, momentum=1.0, affine=False))
    model, data = toy_model(method, backbone=backbone, feature_dim=32 * 3), toy_data(batch_size=24)
    fit(model, data, epochs=1, limit_val_batches=0)
    rows, target = (data.splits(part).train.tensors[0] for part in (domain, Domain.TARGET))
    normalised = (target - rows.mean(0)) / (rows.var(0) + 1e-5).sqrt()
    torch.testing.assert_close(model.eval()(target), model.classifier(normalised.flatten(1)))


@covers(methods.ClassMatching)
def test_class_matching():
    model, batch = prepared(methods.ClassMatching)
    matched = torch.arange(24) % 4 - 1  # a quarter are unknown
    model.matched.update(matched)
    model.adapts = True
    source, target = model.network(torch.cat([batch.source.inputs, batch.target.inputs])).logits.split(12)
    labels = matched[batch.target.indices]
    assert_terms(
        model,
        model.losses(batch),
        source=cross_entropy(source, batch.source.labels),
        pseudo_label=cross_entropy(target[labels >= 0], labels[labels >= 0]),
    )


@covers(methods.DAN)
def test_dan():
    model, batch = prepared(methods.DAN, mmd_weight=0.7)
    source, target = encodings(model, batch)
    assert_terms(
        model,
        model.losses(batch),
        source=cross_entropy(source.logits, batch.source.labels),
        mmd=0.7 * textbook.mmd(source.features, target.features),
    )


@covers(methods.DSAN)
def test_dsan():
    model, batch = prepared(methods.DSAN, class_mmd_weight=0.7, num_classes=4)  # one class is not in the source's batch
    (source, target), labels = encodings(model, batch), batch.source.labels
    local_mmd = textbook.local_mmd(source.features, labels, target.features, target.logits.detach().softmax(-1))
    assert_terms(
        model, model.losses(batch), source=cross_entropy(source.logits, labels), class_mmd=0.7 * STRENGTH * local_mmd
    )


@covers(methods.MCC)
@BOTH_TASKS
def test_mcc(task):
    model, batch = prepared(methods.MCC, task, confusion_weight=0.7, temperature=1.5)
    source, target = encodings(model, batch)
    assert_terms(
        model,
        model.losses(batch),
        source=cross_entropy(source.logits, batch.source.labels),
        confusion=0.7 * textbook.class_confusion(target.logits, 1.5),
    )


def adversarial_loss(discriminator, source, target, weights=None):
    """The discriminator lowers it at full strength, and the features raise it at λ."""
    judged = [discriminator.layers(textbook.reversed_gradient(part, STRENGTH)) for part in (source, target)]
    return textbook.domain_loss(*judged, weights)


def conditional_adversarial_loss(adversary, source, target, entropy_conditioning, randomised=False):
    features = torch.cat([source.features, target.features])
    probabilities = torch.cat([source.logits, target.logits]).detach().softmax(-1)
    if randomised:
        joined = (features @ adversary.of_features) * (probabilities @ adversary.of_classes)
        joined = joined / joined.shape[1] ** 0.5
    else:
        joined = torch.stack([torch.kron(*pair) for pair in zip(probabilities, features, strict=True)])
    weights = 1 + (-textbook.entropy(probabilities)).exp() if entropy_conditioning else None
    return adversarial_loss(adversary.discriminator, *joined.chunk(2), weights)


@covers(methods.DANN)
@pytest.mark.parametrize(
    ("method", "task"), [(methods.DANN, "points"), (methods.DANN, "segmentation"), (methods.FixBi, "images")]
)
def test_dann_which_is_also_fixbis_warm_up(method, task):
    model, batch = prepared(method, task, domain_weight=0.7)
    model.schedule = Schedule(epochs=5, warmup_epochs=int(method is methods.FixBi))
    source, target = encodings(model, batch)
    features = [part.features.mean(1) if task == "segmentation" else part.features for part in (source, target)]
    assert_terms(
        model,
        model.losses(batch),
        source=cross_entropy(source.logits, batch.source.labels),
        domain=0.7 * adversarial_loss(model.adversary, *features),
    )


@covers(methods.CDAN)
@pytest.mark.parametrize(("entropy_conditioning", "randomised"), [(True, False), (False, False), (True, True)])
def test_cdan(entropy_conditioning, randomised):
    options = {"entropy_conditioning": entropy_conditioning, "largest_exact_map": 1 if randomised else 1000}
    model, batch = prepared(methods.CDAN, domain_weight=0.7, **options)
    source, target = encodings(model, batch)
    assert_terms(
        model,
        model.losses(batch),
        source=cross_entropy(source.logits, batch.source.labels),
        domain=0.7 * conditional_adversarial_loss(model.adversary, source, target, entropy_conditioning, randomised),
    )


@covers(methods.IDAL)
@pytest.mark.parametrize(("hard_pseudo_labels", "entropy_conditioning"), [(False, False), (True, True)])
def test_idal(hard_pseudo_labels, entropy_conditioning):
    model, batch = prepared(
        methods.IDAL,
        domain_weight=0.7,
        information_weight=0.2,
        confusion_weight=0.3,
        mmd_weight=0.4,
        class_mmd_weight=0.5,
        temperature=1.5,
        hard_pseudo_labels=hard_pseudo_labels,
        entropy_conditioning=entropy_conditioning,
    )
    (source, target), labels = encodings(model, batch), batch.source.labels
    memberships = torch.eye(3)[target.logits.argmax(1)] if hard_pseudo_labels else target.logits.detach().softmax(-1)
    assert_terms(
        model,
        model.losses(batch),
        source=cross_entropy(source.logits, labels),
        domain=0.7 * conditional_adversarial_loss(model.adversary, source, target, entropy_conditioning),
        information=0.2 * textbook.information_loss(target.logits),
        confusion=0.3 * textbook.class_confusion(target.logits, 1.5),
        mmd=0.4 * textbook.mmd(source.features, target.features),
        class_mmd=0.5 * STRENGTH * textbook.local_mmd(source.features, labels, target.features, memberships),
    )


@covers(methods.AdaptSegMap)
def test_adapt_segmap():
    model, batch = prepared(methods.AdaptSegMap, "segmentation", fooling_weight=0.7, k=5)
    source, target = encodings(model, batch)

    def judged(logits, part):
        graph = textbook.squared_distances(part.inputs, part.inputs).topk(5, largest=False).indices
        return model.adversary(logits.softmax(-1), graph)

    model.adversary.requires_grad_(False)  # the segmenter's turn
    fooling = -F.logsigmoid(judged(target.logits, batch.target)).mean()
    model.adversary.requires_grad_(True)
    assert_terms(
        model,
        model.losses(batch),
        source=cross_entropy(source.logits, batch.source.labels),
        fooling=0.7 * fooling,
        discriminator=textbook.domain_loss(
            judged(source.logits.detach(), batch.source), judged(target.logits.detach(), batch.target)
        ),
    )


@covers(methods.PointDAN)
def test_pointdan():
    model, batch = prepared(methods.PointDAN, disagreement_weight=0.7, mmd_weight=0.4)
    (source, source_nodes), (target, target_nodes) = (model.backbone.with_nodes(part.inputs) for part in batch)
    heads = model.classifier, model.second_classifier
    first, second = (head(textbook.reversed_gradient(target, STRENGTH)).softmax(-1) for head in heads)
    nodes = model.attention["source"](source_nodes), model.attention["target"](target_nodes)
    assert_terms(
        model,
        model.losses(batch),
        source=sum(cross_entropy(head(source), batch.source.labels) for head in heads),
        disagreement=-0.7 * F.l1_loss(first, second),
        mmd=0.4 * textbook.mmd(*nodes, bandwidths=[2 * deviation**2 for deviation in (0.01, 0.1, 1, 10, 100)]),
    )


@covers(methods.FixBi)
@pytest.mark.parametrize("half", ["first", "second"])
def test_fixbi(half):
    weights = {"mixup_weight": 0.7, "penalty_weight": 0.2, "matching_weight": 0.3, "consistency_weight": 0.4}
    model, batch = prepared(methods.FixBi, "images", unsure_deviations=0.5, **weights)
    model.schedule = Schedule(epochs=5, warmup_epochs=1, epoch=2 if half == "first" else 3)
    source, labels, target = batch.source.inputs, batch.source.labels, batch.target.inputs
    model.twin.classifier.reset_parameters()  # the twins must disagree, or each could as well teach itself
    spread_predictions(model.twin, target)
    model.temperature_changes.data = torch.tensor([-1.0, 1.0])

    mixup, penalty, on_target, guesses, sure = 0, 0, [], [], []
    temperatures = 5 + model.temperature_changes
    for network, share, temperature in zip((model.network, model.twin), (0.7, 0.3), temperatures, strict=True):
        logits = network(target).logits
        confidence, guess = logits.softmax(-1).max(-1)
        is_sure = confidence >= confidence.mean() - 0.5 * confidence.std()
        mixed = network(target.lerp(source, share)).logits
        mixup += share * cross_entropy(mixed, labels) + (1 - share) * cross_entropy(mixed, guess)
        penalty += F.nll_loss((1 - (logits / temperature).softmax(-1)).log()[~is_sure], guess[~is_sure])
        on_target.append(logits)
        guesses.append(guess)
        sure.append(is_sure)

    if half == "first":
        assert_terms(model, model.losses(batch), mixup=0.7 * mixup, penalty=0.2 * penalty)
        return
    # Every lesson weighs the same, as in the authors' code, which gets there by cutting both lists to one length.
    lessons = torch.cat([on_target[0][sure[1]], on_target[1][sure[0]]])
    matching = 2 * cross_entropy(lessons, torch.cat([guesses[1][sure[1]], guesses[0][sure[0]]]))
    even = (source + target) / 2
    consistency = (model.network(even).logits - model.twin(even).logits).square().mean()
    assert_terms(model, model.losses(batch), mixup=0.7 * mixup, matching=0.3 * matching, consistency=0.4 * consistency)


def offer_pools(model, source, source_labels, target, predictions):
    """Show the model these features of the two domains, as a pass before an epoch would."""
    wrong = (source_labels + 1) % 3  # the source's labels count, and not what is predicted for it
    pools = SimpleNamespace(
        source=Outputs(torch.arange(len(source)), torch.eye(3)[wrong], source, source_labels),
        known_target=Outputs(torch.arange(len(target)), torch.eye(3)[predictions], target, None),
        target_changed=True,
    )
    pools.target = pools.known_target
    model.use_pools(model.trainer, pools)


def random_pool(model):
    """Features and labels for the 24 samples of a toy domain, small enough that no softmax saturates."""
    return torch.randn(24, model.num_features) / model.classifier.weight.detach().norm(), torch.randperm(24) % 3


@covers(methods.ISDA)
def test_isda():
    model, batch = prepared(methods.ISDA)
    source_pool = random_pool(model)
    offer_pools(model, *source_pool, *random_pool(model))
    means, covariances = textbook.class_moments(*source_pool)
    source, _ = encodings(model, batch)
    augmentation = textbook.augmented_cross_entropy(
        source.logits, batch.source.labels, model.classifier.weight, torch.zeros_like(means), STRENGTH * covariances
    )
    assert_terms(model, model.losses(batch), augmentation=augmentation)


@covers(methods.TSA)
def test_tsa():
    model, batch = prepared(methods.TSA, information_weight=0.7)
    source_pool, target_pool = random_pool(model), random_pool(model)
    offer_pools(model, *source_pool, *target_pool)
    (origins, _), (means, covariances) = textbook.class_moments(*source_pool), textbook.class_moments(*target_pool)
    source, target = encodings(model, batch)
    augmentation = textbook.augmented_cross_entropy(
        source.logits,
        batch.source.labels,
        model.classifier.weight,
        STRENGTH * (means - origins),
        STRENGTH * covariances,
    )
    assert_terms(
        model,
        model.losses(batch),
        augmentation=augmentation,
        information=0.7 * textbook.information_loss(target.logits),
    )


@covers(methods.PTSFA)
@pytest.mark.parametrize(
    ("task", "pseudo_labels", "augment"),
    [("points", "pool", True), ("points", "step", False), ("segmentation", "step", True)],
)
def test_ptsfa(task, pseudo_labels, augment):
    weights = {"augmentation_weight": 0.7, "source_approach_weight": 0.3, "target_approach_weight": 0.4}
    model, batch = prepared(
        methods.PTSFA, task, temperature=1.5, pseudo_labels=pseudo_labels, augment=augment, **weights
    )
    source_pool, (target_pool, predictions), intermediate = (random_pool(model) for _ in range(3))
    offer_pools(model, *source_pool, target_pool, predictions)
    (origins, _), (means, covariances) = textbook.class_moments(*source_pool), textbook.class_moments(*intermediate)
    model.intermediate_domain.update(*intermediate, origin=origins)

    (source, target), labels = encodings(model, batch), batch.source.labels
    plain = cross_entropy(source.logits, labels)
    augmented = textbook.augmented_cross_entropy(  # unlike TSA's, this shift is not scaled by λ
        source.logits, labels, model.classifier.weight, means - origins, STRENGTH * covariances
    )
    guesses = predictions[batch.target.indices] if pseudo_labels == "pool" else target.logits.argmax(-1)
    assert_terms(
        model,
        model.losses(batch),
        augmentation=0.7 * (augmented if augment else plain),
        source_approach=0.3 * textbook.prototype_loss(source.features, means, labels, 1.5),
        target_approach=0.4 * textbook.prototype_loss(target.features, means, guesses, 1.5),
    )
    model.schedule = Schedule(epochs=5, warmup_epochs=1)
    assert_terms(model, model.losses(batch), source=plain)


def described(model, clouds):
    return model.network.trunk(clouds, DEFORMED)


def changed_points(deformed, clouds):
    changed = (deformed != clouds).any(-1)
    assert changed.any(1).all(), "a cloud was not deformed"
    return changed


def collapsed_cells(deformed, clouds):
    """The cell of each cloud whose points, and no others, now lie in a blob at its centre."""
    changed, cells = changed_points(deformed, clouds), textbook.grid_cells(clouds)
    cell = cells.where(changed, -1).amax(1)
    assert torch.equal(changed, cells == cell[:, None])
    centres = (textbook.grid_places(clouds) - 1) * 2 / 3
    assert (deformed - centres)[changed].abs().max() < 0.2  # six deviations of the blob
    return cell


def point_mixup_loss(model, mixed, source):
    """PCM, with each point's label taken from the cloud in which that point is found."""
    owners = (mixed[:, None] == source.inputs).all(-1).float().argmax(1)
    assert torch.equal(mixed, source.inputs[owners, torch.arange(mixed.shape[1])])
    assert not torch.equal(mixed, source.inputs), "nothing was mixed"
    logits = model.network(mixed, Domain.SOURCE).logits
    if model.per_point:
        return cross_entropy(logits, source.labels.gather(0, owners))
    return F.cross_entropy(logits, torch.eye(3)[source.labels[owners]].mean(1))


@covers(methods.RS)
@BOTH_TASKS
def test_rs(task):
    model, batch = prepared(methods.RS, task, shuffle_weight=0.3)
    terms, (_, shuffled) = observed_losses(model, batch)
    clouds, (source, _) = batch.target.inputs, encodings(model, batch)
    before, after = textbook.grid_cells(clouds), textbook.grid_cells(shuffled)
    assert torch.equal(before[:, None] == before[..., None], after[:, None] == after[..., None]), "cells move whole"
    moves = textbook.grid_places(shuffled) - textbook.grid_places(clouds)
    torch.testing.assert_close(shuffled, clouds + moves * 2 / 3)
    assert moves.flatten(0, 1).any(0).all(), "along every axis"
    assert_terms(
        model,
        terms,
        source=0.7 * cross_entropy(source.logits, batch.source.labels),
        shuffle=0.3 * cross_entropy(model.cell_head(described(model, shuffled)), before),
    )


@covers(methods.DefRec)
@BOTH_TASKS
def test_defrec(task):
    model, batch = prepared(methods.DefRec, task, reconstruction_weight=0.3)
    terms, (deformed, mixed) = observed_losses(model, batch)
    clouds = batch.target.inputs
    changed = changed_points(deformed, clouds)
    if task == "points":
        collapsed_cells(deformed, clouds)
    else:
        balls = textbook.squared_distances(clouds, clouds) <= 0.5**2
        assert (balls == changed[:, None]).all(-1).any(-1).all(), "the region is a ball around a point"
    restored = model.position_head(described(model, deformed))
    assert_terms(
        model,
        terms,
        source=0.7 * point_mixup_loss(model, mixed, batch.source),
        reconstruction=0.3 * 20 * textbook.chamfer_distance(restored, clouds, changed),
    )


@covers(methods.MLSP)
@pytest.mark.parametrize(("task", "neighbours", "region_weight"), [("points", 20, 27), ("segmentation", 10, 2)])
def test_mlsp(task, neighbours, region_weight):
    weights = {"reconstruction_weight": 0.3, "normal_weight": 0.4, "count_weight": 0.2}
    model, batch = prepared(methods.MLSP, task, radius=0.9, **weights)  # wide enough for some counts to pass 30
    x, y, _ = batch.target.inputs.unbind(-1)
    clouds = torch.stack([x, y, 0.5 * x + 0.2 * x * y], -1)  # bent sheets, for a solid blob has no normals
    batch = batch._replace(target=batch.target._replace(inputs=clouds))
    terms, (deformed, source_clouds) = observed_losses(model, batch)
    features = described(model, deformed)
    collapsed_cells(deformed, clouds)
    changed = changed_points(deformed, clouds)
    shares = torch.where(changed, region_weight, 1) / torch.where(changed, region_weight, 1).sum()

    alignment = (F.normalize(model.normal_head(features), dim=-1) * textbook.normals(clouds, neighbours)).sum(-1).abs()
    counts = ((textbook.squared_distances(clouds, clouds) <= 0.9**2).sum(-1) - 1).clamp_max(30)
    probabilities = model.count_head(features).softmax(-1)
    two_bins = torch.stack([counts // 2, (counts + 1) // 2], -1)
    expected_counts = probabilities @ torch.arange(0.0, 31, 2)
    miscount = -probabilities.gather(-1, two_bins).log().mean(-1) + 0.05 * (expected_counts - counts).abs()
    if task == "points":
        supervised = point_mixup_loss(model, source_clouds, batch.source)
    else:
        supervised = cross_entropy(encodings(model, batch)[0].logits, batch.source.labels)
    assert_terms(
        model,
        terms,
        source=0.7 * supervised,
        reconstruction=0.3 * 20 * textbook.chamfer_distance(model.position_head(features), clouds, changed),
        normal=-0.4 * (shares * alignment).sum(),
        count=0.2 * (shares * miscount).sum(),
    )


def test_mlsps_own_radius_makes_the_median_count_15():
    model, batch = prepared(methods.MLSP)
    with mock.patch.object(geometry, "count_within", wraps=geometry.count_within) as spy:
        model.losses(batch)
    clouds = batch.target.inputs
    to_fifteenth = textbook.squared_distances(clouds, clouds).sort().values[..., 15].sqrt()
    torch.testing.assert_close(spy.call_args.args[1], to_fifteenth.median())


@covers(methods.GAST)
def test_gast():
    model, batch = prepared(methods.GAST, rotation_weight=0.3, location_weight=0.4)
    # The parts are fixed, since one that drew no points would not show how it was turned.
    about_x = (torch.arange(32) % 8 < 3).expand(12, 32)
    with mock.patch.object(deformations, "random_subsets", return_value=about_x):
        terms, (_, *deformed) = observed_losses(model, batch)

    rotation, location = 0, 0
    for part, turned, collapsed in zip(batch, deformed[:2], deformed[2:], strict=True):
        heads = model.rotation_head(described(model, turned).pooled).chunk(2, -1)
        for logits, axis, members in zip(heads, "xy", (about_x[0], ~about_x[0]), strict=True):
            misfits = (textbook.quarter_turns(part.inputs, axis) - turned)[:, :, members].abs().amax((2, 3))
            misfit, quarters = misfits.min(0)
            assert misfit.max() < 1e-5 and quarters.any()
            rotation += members.float().mean() * cross_entropy(logits, quarters)
        cells = collapsed_cells(collapsed, part.inputs)
        location += cross_entropy(model.location_head(described(model, collapsed).pooled), cells)
    source, _ = encodings(model, batch)
    assert_terms(
        model,
        terms,
        source=0.5 * cross_entropy(source.logits, batch.source.labels),
        rotation=0.3 * rotation,
        location=0.4 * location,
    )


@covers(methods.ImplicitPCDA)
def test_implicit_pcda():
    model, batch = prepared(methods.ImplicitPCDA, distance_weight=0.7)
    with mock.patch.object(model.of_query, "forward", wraps=model.of_query.forward) as spy:
        terms = model.losses(batch)
    (source, target), queries = encodings(model, batch), torch.cat([call.args[0] for call in spy.call_args_list])
    assert -1 <= queries.min() < -0.9 and 0.9 < queries.max() <= 1
    pooled, clouds = torch.cat([source.features, target.features]), torch.cat([part.inputs for part in batch])
    hidden = (model.of_query(queries) + model.of_cloud(pooled)[:, None]).relu()
    guessed = F.softplus(model.decoder(hidden).squeeze(-1), beta=20)
    assert_terms(
        model,
        terms,
        source=cross_entropy(source.logits, batch.source.labels),
        distance=0.7 * (guessed - textbook.distance_to_surface(queries, clouds)).abs().mean(),
    )


@covers(methods.GLRV)
def test_glrv():
    weights = {"scale_weight": 0.7, "reconstruction_weight": 0.3, "pseudo_label_weight": 0.4}
    model, batch = prepared(methods.GLRV, voters=3, agreement=1.0, **weights)
    # The source lies in four tight groups of three, and the last is of mixed classes. Each target lies in one group.
    groups, homes = torch.eye(4, model.num_features), torch.randperm(24) % 4
    source_labels = torch.tensor([0, 0, 0, 1, 1, 1, 2, 2, 2, 0, 0, 1])
    offer_pools(model, groups.repeat_interleave(3, 0), source_labels, groups[homes], (homes + 1) % 3)
    with mock.patch.object(deformations, "flatten", wraps=deformations.flatten) as spy:
        terms, (_, _, scaled, flattened) = observed_losses(model, batch)

    clouds, votes, (source, target) = batch.target.inputs, homes[batch.target.indices], encodings(model, batch)
    factors = scaled.norm(dim=1) / clouds.norm(dim=1)
    torch.testing.assert_close(scaled, clouds * factors[:, None])
    assert 0.5 <= factors.min() < 1 < factors.max() <= 1.5
    # A region of one point is flat already, so the clouds alone cannot show every region.
    region = spy.call_args.args[1].mask
    for cloud, flat, mask in zip(clouds, flattened, region, strict=True):
        assert torch.equal(flat[~mask], cloud[~mask]) and (flat[mask] == flat[mask][0]).all(0).any()
    restored = model.position_head(described(model, flattened))
    assert_terms(
        model,
        terms,
        source=cross_entropy(source.logits, batch.source.labels),
        scale=0.7 * (1 + model.scale_head(described(model, scaled).pooled) - factors).square().mean(),
        reconstruction=0.3 * 20 * textbook.chamfer_distance(restored, clouds, region),
        pseudo_label=0.4 * cross_entropy(target.logits[votes < 3], votes[votes < 3]),
    )


@covers(methods.FD)
def test_fd():
    model, batch = prepared(methods.FD, distillation_weight=0.7, teacher_temperature=0.2, student_temperature=0.4)
    batch = type(batch)(*(part._replace(views=(part.inputs + 0.05 * torch.randn_like(part.inputs),)) for part in batch))
    model.teacher.update(model.network, step=1)  # which gives it other statistics for each domain
    terms, distorted = observed_losses(model, batch)

    students, distillation = [], 0
    for part, clouds, domain in zip(batch, distorted, (Domain.SOURCE, Domain.TARGET), strict=True):
        likeness = F.cosine_similarity(clouds.flatten(1), part.inputs.flatten(1))
        assert 0.5 < likeness.mean() < 0.999, "the student sees the same clouds, bent as well as scaled"
        students.append(model.network(clouds, domain))
        aim = (model.teacher.network(part.views[0], domain).features / 0.2).softmax(-1)
        distillation += F.cross_entropy(students[-1].features / 0.4, aim) / 2
    assert_terms(
        model,
        terms,
        source=cross_entropy(students[0].logits, batch.source.labels),
        distillation=0.7 * STRENGTH * distillation,
    )


def test_fds_teacher_follows_the_student_through_a_fit():
    history = []

    class Recorder(L.Callback):
        def on_train_batch_end(self, trainer, model, *_):
            history.append(model.classifier.weight.detach().clone())

    model = toy_model(methods.FD, learning_rate=0.1)
    fit(model, toy_data(), epochs=2, limit_val_batches=0, callbacks=[Recorder()])
    torch.testing.assert_close(model.teacher.network.classifier.weight, torch.stack(history).mean(0))
