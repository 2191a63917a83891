"""What can be shown about accelerators without one."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only

from tests.support import fit, small
from uda_lightning import IDAL, PTSFA, FixBi
from uda_lightning.callbacks import Schedule, SourceScanning
from uda_lightning.methods import METHODS
from uda_lightning.testing import differences, toy_data, toy_model


class OnDeviceOnly(TorchDispatchMode):
    """Reading a meta tensor on the host fails by itself. This also catches copies from the host."""

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **(kwargs or {}))
        strays = [
            value
            for value in tree_leaves((args, kwargs, result))
            if isinstance(value, torch.Tensor) and value.ndim and not value.is_meta
        ]
        assert not strays, f"{function} uses a tensor on the host"
        return result


def task_of(method):
    return "images" if method is FixBi else "points" if "classification" in method.tasks else "segmentation"


@pytest.mark.parametrize(
    ("method", "task"),
    [(method, task_of(method)) for method in METHODS.values()] + [(PTSFA, "segmentation"), (IDAL, "images")],
)
def test_a_training_step_runs_on_the_meta_device(method, task):
    model, data = (
        toy_model(method, task, scan_like=0.5 * (task != "images"), **small(method)),
        toy_data(task),
    )
    for callback in fit(model, data, epochs=3, limit_val_batches=0).callbacks:
        if isinstance(callback, SourceScanning) and callback.fitted:  # as it does itself when training starts
            callback.augment.settings = callback.augment.settings.to("meta")
    model.schedule = Schedule(epochs=3, warmup_epochs=1, epoch=2)
    batch = tree_map_only(torch.Tensor, lambda tensor: tensor.to("meta"), next(iter(data.train_dataloader())))
    model.to("meta").train()
    with OnDeviceOnly():
        model.training_step(batch, 0)["loss"].backward()
    assert model.classifier.weight.grad.is_meta


def test_the_compile_switch_leaves_checkpoints_unchanged(monkeypatch):
    graphs = []
    compile_ = torch.compile
    monkeypatch.setattr(
        torch,
        "compile",
        lambda function: compile_(function, fullgraph=True, backend=lambda graph, _: graphs.append(graph) or graph),
    )
    plain, compiled = (toy_model(PTSFA, compile=switch).double() for switch in (False, True))
    for model in (plain, compiled):
        fit(model, toy_data(), epochs=3, precision="64-true", limit_val_batches=0)
    assert graphs and differences(compiled, toy_model(PTSFA).double())
    torch.testing.assert_close(compiled.state_dict(), plain.state_dict())
