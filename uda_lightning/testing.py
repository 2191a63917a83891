"""The checks that every built-in method passes, for anyone who writes another."""

import copy
import inspect
import logging
import tempfile
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

import lightning as L
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from torch import Tensor
from torch.utils.data import TensorDataset

from uda_lightning.data import PairedDataModule, Splits
from uda_lightning.inference import load
from uda_lightning.methods import AdaptationModule

Task = Literal["points", "segmentation", "images"]
TargetLabels = Literal["true", "shuffled", "none"]
CHECKS = ("target_labels", "terms", "resume", "load", "mixed_precision")

_CLASSES, _SAMPLES, _POINTS = 3, 24, 32
_SIDE = 48  # on feature maps of one pixel, PyTorch's bf16 convolution for CPUs can give NaN gradients
_POINT_BACKBONE = {"widths": [8, 8], "pooled_width": 16, "k": 4, "head_widths": [8, 8]}
_BACKBONES: dict[str, dict[str, Any]] = {
    "points": {"backbone": "dgcnn", "backbone_options": _POINT_BACKBONE},
    "segmentation": {"backbone": "dgcnn", "backbone_options": {**_POINT_BACKBONE, "per_point": True}},
    "images": {"backbone": "test_resnet", "backbone_options": {"pretrained": False}, "bottleneck_dim": 8},
}


class MethodCheckError(AssertionError):
    """A method failed one of the checks."""


def toy_data(task: Task = "points", target_labels: TargetLabels = "true", **options: Any) -> PairedDataModule:
    """Two small domains of three classes: stretched blobs of points, or tinted noise.

    Args:
        task: The kind of samples.
        target_labels: What the target is given.
        options: For the DataModule.

    Returns:
        24 samples of each domain.
    """
    random = torch.Generator().manual_seed(0)

    def domain(shift: float) -> tuple[Tensor, Tensor]:
        labels = torch.arange(_SAMPLES) % _CLASSES
        marks = torch.eye(_CLASSES)[labels]
        if task == "images":
            return torch.randn(_SAMPLES, 3, _SIDE, _SIDE, generator=random) + marks[..., None, None] + shift, labels
        points = (2 * torch.rand(_SAMPLES, _POINTS, 3, generator=random) - 1) * (0.2 + shift + 0.6 * marks[:, None])
        return points, points.abs().argmax(-1) if task == "segmentation" else labels

    source, (inputs, labels) = TensorDataset(*domain(0.0)), domain(0.1)
    if target_labels == "shuffled":
        labels = labels[torch.randperm(_SAMPLES, generator=random)]
    target = TensorDataset(inputs) if target_labels == "none" else TensorDataset(inputs, labels)
    options = {"batch_size": 8, "steps_per_epoch": 2, "eval_batch_size": _SAMPLES, "seed": 0, **options}
    return PairedDataModule(Splits(source, val=source), target, **options)


def toy_model(method: type[AdaptationModule], task: Task = "points", **arguments: Any) -> AdaptationModule:
    """The method on a tiny backbone that fits `toy_data`, with the same starting weights every time.

    Args:
        method: The class.
        task: The kind of samples.
        arguments: For its constructor.

    Returns:
        An untrained model.
    """
    torch.manual_seed(0)
    backbone = {} if "backbone" in arguments else _BACKBONES[task]
    return method(**{"num_classes": _CLASSES, **backbone, **arguments})


class _Runs:
    def __init__(
        self, method: type[AdaptationModule], task: Task, epochs: int, arguments: dict[str, Any], folder: Path
    ) -> None:
        self.method, self.task, self.epochs, self.arguments, self.folder = method, task, epochs, arguments, folder

    def fresh_arguments(self) -> dict[str, Any]:
        return copy.deepcopy(self.arguments)  # a backbone given as a module must start untrained each time

    def fit(
        self,
        target_labels: TargetLabels = "true",
        changes: dict[str, Any] | None = None,
        resume: Path | None = None,
        save: bool = False,
        **trainer_options: Any,
    ) -> AdaptationModule:
        model = toy_model(self.method, self.task, **{**self.fresh_arguments(), **(changes or {})})
        saver = ModelCheckpoint(self.folder, "{epoch}", save_top_k=-1, save_on_train_epoch_end=True)
        trainer = L.Trainer(
            max_epochs=self.epochs,
            accelerator="cpu",
            logger=False,
            callbacks=[saver] if save else [],
            enable_checkpointing=save,
            enable_progress_bar=False,
            enable_model_summary=False,
            num_sanity_val_steps=0,
            check_val_every_n_epoch=2,
            **trainer_options,
        )
        trainer.fit(model, datamodule=toy_data(self.task, target_labels), ckpt_path=resume)
        return model


def differences(first: torch.nn.Module, second: torch.nn.Module) -> list[str]:
    """The names of the weights and buffers that are not bit for bit the same."""
    ours, theirs = first.state_dict(), second.state_dict()
    return [
        name
        for name in ours | theirs
        if name not in ours or name not in theirs or not torch.equal(ours[name], theirs[name])
    ]


def _weights_of(method: type[AdaptationModule]) -> list[str]:
    classes = [kind for kind in method.__mro__ if issubclass(kind, AdaptationModule)]
    return sorted(
        {name for kind in classes for name in inspect.signature(kind.__init__).parameters if name.endswith("_weight")}
    )


def _expect(condition: object, message: str) -> None:
    if not condition:
        raise MethodCheckError(message)


@contextmanager
def _scratch() -> Iterator[Path]:
    disabled = logging.root.manager.disable
    logging.disable(logging.INFO)  # Lightning greets every Trainer
    try:
        with tempfile.TemporaryDirectory() as folder, warnings.catch_warnings(), torch.random.fork_rng([]):
            warnings.simplefilter("ignore")
            yield Path(folder)
    finally:
        logging.disable(disabled)


def check_method(
    method: type[AdaptationModule],
    task: Task = "points",
    epochs: int = 4,
    checks: Collection[str] = CHECKS,
    **arguments: Any,
) -> None:
    """Train a method on toy data, in a few seconds, and raise `MethodCheckError` at the first check that fails.

    - `target_labels`: shuffling or removing them leaves the trained weights bit-identical.
    - `terms`: setting any argument called `*_weight` to 0 changes the network's trained parameters.
    - `resume`: going on from any epoch's checkpoint ends in the same weights as not stopping.
    - `load`: `load` gives back the same model.
    - `mixed_precision`: it trains under bf16 with gradient accumulation.

    Args:
        method: The class.
        task: The kind of toy data, and of tiny backbone.
        epochs: Enough for every phase of the method.
        checks: Which of the above to run.
        arguments: For the method's constructor.
    """
    _expect(set(checks) <= set(CHECKS), f"The checks are {CHECKS}.")
    with _scratch() as folder:
        runs, name = _Runs(method, task, epochs, arguments, folder), method.__name__
        trained = runs.fit(save=True)
        for labels in ("shuffled", "none") if "target_labels" in checks else ():
            changed = differences(trained, runs.fit(labels))
            _expect(
                not changed,
                f"{name} is not repeatable, or sees target labels: with them {labels}, {changed[:3]} differ.",
            )
        for weight in _weights_of(method) if "terms" in checks else ():
            changed = differences(trained.network, runs.fit(changes={weight: 0.0}).network)
            # Running statistics adapt on their own, and would hide a term that does nothing.
            _expect(
                dict(trained.network.named_parameters()).keys() & changed,
                f"{name}'s {weight} has no effect on the network.",
            )
        for epoch in range(epochs - 1) if "resume" in checks else ():
            changed = differences(trained, runs.fit(resume=folder / f"epoch={epoch}.ckpt"))
            _expect(
                not changed,
                f"{name} keeps state outside its checkpoint: resumed after epoch {epoch}, {changed[:3]} differ.",
            )
        if "load" in checks:
            loaded = load(folder / f"epoch={epochs - 1}.ckpt", method, **runs.fresh_arguments())
            inputs = next(iter(toy_data(task).predict_dataloader())).inputs
            _expect(
                torch.equal(loaded(inputs), trained.eval()(inputs)), f"{name} predicts differently once it is loaded."
            )
        if "mixed_precision" in checks:
            try:
                runs.fit(precision="bf16-mixed", accumulate_grad_batches=2)  # a term that is not finite raises
            except RuntimeError as error:
                raise MethodCheckError(f"{name} fails in bf16, which `ops.full_precision` may mend: {error}") from error
