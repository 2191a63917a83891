"""Each method computes on a GPU what it computes on the CPU."""

import copy

import pytest
import torch
from torch import nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map_only

from tests.methods.test_every_method import CASES
from tests.support import fit, small
from uda_lightning.callbacks import Schedule
from uda_lightning.testing import toy_data, toy_model

pytestmark = pytest.mark.cuda


class DrawnOnTheCpu(TorchDispatchMode):
    """The two devices' generators give other numbers for one seed."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if torch.Tag.nondeterministic_seeded not in function.tags:
            return function(*args, **kwargs)
        device = kwargs.get("device") or next((value.device for value in args if torch.is_tensor(value)), "cpu")
        on_cpu = tree_map_only(torch.Tensor, lambda tensor: tensor.cpu().contiguous(), args)
        drawn = function(*on_cpu, **(kwargs | {"device": torch.device("cpu")} if "device" in kwargs else kwargs))
        return args[0].copy_(drawn) if function._schema.is_mutable else drawn.to(device)


def step(model, batch, device, dtype, autocast=None):
    """The terms, and the gradient of their sum as one vector."""
    model = copy.deepcopy(model).to(device, dtype).train()
    batch = tree_map_only(torch.Tensor, lambda x: x.to(device, dtype if x.is_floating_point() else None), batch)
    torch.manual_seed(0)
    with DrawnOnTheCpu(), torch.autocast(device, autocast, enabled=autocast is not None):
        terms = model.losses(batch)
    weights = [weight for weight in model.parameters() if weight.requires_grad]
    gradients = torch.autograd.grad(sum(terms.values()), weights, materialize_grads=True)
    terms = {name: term.detach().cpu().double() for name, term in terms.items()}
    return terms, torch.cat([gradient.flatten() for gradient in gradients]).cpu().double()


@pytest.mark.parametrize(("method", "task"), CASES)
def test_terms_and_gradients_equal_the_cpus(method, task, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    model, data = toy_model(method, task, **small(method)), toy_data(task, batch_size=24)
    fit(model, data, epochs=3, limit_val_batches=0)
    model.schedule, model.strength = Schedule(epochs=4, warmup_epochs=1, epoch=1), 0.6
    for part in model.modules():
        if isinstance(part, nn.Dropout):
            part.p = 0.0
    batch = next(iter(data.train_dataloader()))
    for dtype, tolerance in ((torch.float64, 1e-6), (torch.float32, 1e-3)):
        (terms, gradient), (on_gpu, gpus_gradient) = (step(model, batch, device, dtype) for device in ("cpu", "cuda"))
        torch.testing.assert_close(on_gpu, terms, rtol=tolerance, atol=tolerance / 100)
        assert (gpus_gradient - gradient).norm() < tolerance * gradient.norm()
    for autocast in (torch.float16, torch.bfloat16):
        # With 8 or 11 bits, a few maxima and pseudo-labels fall the other way, so only the direction is held.
        mixed, mixed_gradient = step(model, batch, "cuda", torch.float32, autocast)
        torch.testing.assert_close(sum(mixed.values()), sum(terms.values()), rtol=0.05, atol=0.01)
        assert torch.cosine_similarity(mixed_gradient, gradient, dim=0) > 0.8


@pytest.mark.parametrize("precision", ["32-true", "16-mixed", "bf16-mixed"])
@pytest.mark.parametrize(("method", "task"), CASES)
def test_every_phase_trains(method, task, precision):
    model, data = toy_model(method, task, **small(method)), toy_data(task, steps_per_epoch=5)
    before = model.classifier.weight.detach().clone()
    trainer = fit(model, data, accelerator="cuda", devices=1, precision=precision)
    assert trainer.callback_metrics["train/loss"].isfinite() and not torch.equal(model.classifier.weight, before)
