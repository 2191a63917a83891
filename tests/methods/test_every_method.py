"""What holds for each method in `METHODS`, so a new one is covered without a new test."""

import pytest
import torch

from tests.support import fit, small
from uda_lightning import IDAL, PTSFA, AdaptationModule, FixBi
from uda_lightning.callbacks import Phase, Schedule, SelfTraining
from uda_lightning.data import Domain
from uda_lightning.losses import cross_entropy
from uda_lightning.methods import METHODS
from uda_lightning.testing import MethodCheckError, check_method, differences, toy_data, toy_model

CASES = [
    pytest.param(method, task, id=f"{name}-{task}")
    for name, method in METHODS.items()
    for task in ["images" if method is FixBi else "points"] * ("classification" in method.tasks)
    + ["segmentation"] * ("segmentation" in method.tasks)
] + [pytest.param(method, "images", id=f"{method.__name__.lower()}-images") for method in (PTSFA, IDAL)]


@pytest.mark.parametrize(("method", "task"), CASES)
def test_passes_the_shared_checks(method, task):
    check_method(method, task, **small(method))


# The parts of the model that a term reaches, where that is not the backbone and the classifier.
REACHES = {
    "source_approach": {"backbone"},
    "target_approach": {"backbone"},
    "domain": {"backbone", "adversary"},
    "mmd": {"backbone"},
    "class_mmd": {"backbone"},
    "shuffle": {"backbone", "cell_head"},
    "reconstruction": {"backbone", "position_head"},
    "normal": {"backbone", "normal_head"},
    "count": {"backbone", "count_head"},
    "rotation": {"backbone", "rotation_head"},
    "location": {"backbone", "location_head"},
    "distance": {"backbone", "of_query", "of_cloud", "decoder"},
    "scale": {"backbone", "scale_head"},
    "distillation": {"backbone"},
    "discriminator": {"adversary"},
    ("PointDAN", "source"): {"backbone", "classifier", "second_classifier"},
    ("PointDAN", "disagreement"): {"backbone", "classifier", "second_classifier"},
    ("PointDAN", "mmd"): {"backbone", "attention"},
    **{("FixBi", term): {"backbone", "classifier", "twin"} for term in ("mixup", "matching", "consistency")},
    ("FixBi", "penalty"): {"backbone", "classifier", "twin", "temperature_changes"},
}


@pytest.mark.parametrize(("method", "task"), CASES)
def test_each_term_reaches_the_parameters_that_it_should(method, task):
    model, data = toy_model(method, task, **small(method)), toy_data(task, batch_size=24)
    fit(model, data, epochs=3, limit_val_batches=0)
    parameters = {
        name.removeprefix("network."): value for name, value in model.named_parameters() if value.requires_grad
    }
    model.strength, used = 1.0, set()  # a ramp at 0 would silence its terms
    for epoch in (0, 1, 3):
        model.schedule = Schedule(epochs=4, warmup_epochs=1, epoch=epoch)
        for batch in data.train_dataloader():
            for term, value in model.train().losses(batch).items():
                gradients = torch.autograd.grad(
                    value, list(parameters.values()), retain_graph=True, materialize_grads=True
                )
                names = {name for name, gradient in zip(parameters, gradients, strict=True) if gradient.any()}
                parts = {name.partition(".")[0].replace("neck", "backbone") for name in names}
                expected = REACHES.get((method.__name__, term), REACHES.get(term, {"backbone", "classifier"}))
                assert parts == expected, f"{term} in epoch {epoch}"
                used |= names
    # A BatchNorm follows these biases and cancels them, so their gradient is rounding error, or 0.
    cancelled = {"neck.0.bias", "twin.neck.0.bias"} | ({"backbone.pool.norm.bias"} if model.per_point else set())
    assert used - cancelled == parameters.keys() - cancelled


@pytest.mark.parametrize("task", ["points", "segmentation", "images"])
def test_self_training_never_sees_target_labels(task):
    def trained(labels, rounds=2):
        model = toy_model(PTSFA, task, scan_like=0.0 if task == "images" else 0.5)
        fit(
            model,
            toy_data(task, labels, steps_per_epoch=6),
            epochs=3,
            callbacks=[SelfTraining(rounds, 1, threshold=0.0)],
        )
        return model

    model = trained("true")
    assert model.schedule.phase is Phase.SELF_TRAINING and model.trainer.callback_metrics["train/pseudo_label"] > 0
    assert not differences(model, trained("shuffled")) and not differences(model, trained("none"))
    assert differences(model, trained("true", rounds=0))


class Plain(AdaptationModule):
    def losses(self, batch):
        return {"source": cross_entropy(self.encode(batch.source.inputs, Domain.SOURCE).logits, batch.source.labels)}


class Peeking(Plain):
    def losses(self, batch):
        target = self.trainer.datamodule.splits(Domain.TARGET).train
        labels = target.tensors[-1][batch.target.indices] if len(target.tensors) == 2 else batch.source.labels
        return {"target": cross_entropy(self.encode(batch.target.inputs).logits, labels)}


class Inert(Plain):
    def __init__(self, extra_weight=1.0, **kwargs):
        super().__init__(**kwargs)
        self.extra_weight = extra_weight

    def losses(self, batch):
        return {
            **super().losses(batch),
            "extra": self.extra_weight * self.encode(batch.target.inputs).logits.detach().mean(),
        }


class Forgetful(Plain):
    steps = 0

    def losses(self, batch):
        self.steps += 1
        return {"source": self.steps * super().losses(batch)["source"]}


@pytest.mark.parametrize(
    ("method", "fault"), [(Peeking, "sees target labels"), (Inert, "no effect"), (Forgetful, "outside its checkpoint")]
)
def test_the_checks_catch_what_they_are_for(method, fault):
    with pytest.raises(MethodCheckError, match=fault):
        check_method(method)
