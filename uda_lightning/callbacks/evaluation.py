"""Scores each validation and test over the whole of each domain."""

import warnings
from collections import defaultdict
from typing import Any

import lightning as L
from torch import Tensor

from uda_lightning.callbacks.pools import Pools
from uda_lightning.callbacks.scene_scores import scene_confusion
from uda_lightning.callbacks.support import class_names_of, log_values, model_of
from uda_lightning.data import Domain, SceneDataModule, SourceBatch
from uda_lightning.errors import DataError, require
from uda_lightning.evaluation import Outputs, gather_outputs, label_free_scores, labelled_scores, open_set_scores
from uda_lightning.evaluation.metrics import confusion_matrix, scene_scores
from uda_lightning.training import DomainModel

_COLLAPSED_SHARE = 0.9
_IN_PROGRESS_BAR = ("source_accuracy", "target_accuracy")


def open_set_predictions(outputs: Outputs, module: L.LightningModule | None) -> Tensor | None:
    """The predictions with one more class, the unknown one, if the module has a threshold for it."""
    novelty = module.novelty if isinstance(module, DomainModel) else None
    if novelty is None or novelty.threshold is None or outputs.novelty is None:
        return None
    return outputs.predictions.masked_fill(novelty.is_unknown(outputs.novelty), outputs.logits.shape[-1])


def _scores_of(outputs: Outputs, labels: Tensor, module: L.LightningModule | None) -> dict[str, float]:
    num_classes, predictions = outputs.logits.shape[-1], open_set_predictions(outputs, module)
    if predictions is None or outputs.novelty is None:
        return labelled_scores(outputs.predictions, labels, num_classes)
    scores = labelled_scores(predictions, labels.clamp_max(num_classes), num_classes + 1)
    return scores | open_set_scores(predictions, labels, outputs.novelty, num_classes)


class Evaluation(L.Callback):
    """Collects the `logits` that the module's validation and test steps return, and logs under `val/` and `test/`.

    Attributes:
        outputs: The latest evaluation's outputs for each domain.
        scores: Its scores.
        scene_confusions: For scenes, the counts behind them. A test's are of whole files, and a validation's of tiles.
        history: The scores of every validation, each with its `epoch`.
    """

    def __init__(self) -> None:
        self.outputs: dict[Domain, Outputs] = {}
        self.scores: dict[str, float] = {}
        self.scene_confusions: dict[Domain, Tensor] = {}
        self.history: list[dict[str, float]] = []
        self._batches: dict[Domain, list[Outputs]] = defaultdict(list)
        self._previous_predictions: Tensor | None = None
        self._warned = False

    def use_pools(self, trainer: L.Trainer, pools: Pools) -> None:
        if pools.target_changed:
            self._previous_predictions = None

    def on_validation_batch_end(
        self,
        trainer: L.Trainer,
        pl_module: L.LightningModule,
        outputs: Any,
        batch: Any,
        batch_idx: int,
        dataloader_idx: int = 0,
    ) -> None:
        require(
            isinstance(outputs, dict) and "logits" in outputs,
            "A validation or test step must return {'logits': ...}. In a subclass, return what super() gives.",
        )
        domain = Domain.SOURCE if isinstance(batch, SourceBatch) else Domain.TARGET
        labels, novelty = getattr(batch, "labels", None), outputs.get("novelty")
        self._batches[domain].append(Outputs(batch.indices, outputs["logits"], labels=labels, novelty=novelty))

    on_test_batch_end = on_validation_batch_end

    def _score_scenes(self, trainer: L.Trainer, data: SceneDataModule, domain: Domain, tiles: Outputs) -> None:
        if trainer.testing:
            confusion = scene_confusion(trainer, model_of(trainer), data, domain)
        elif tiles.labels is not None:
            confusion = confusion_matrix(tiles.predictions, tiles.labels, data.num_classes)
        else:
            return
        self.scene_confusions[domain] = confusion
        self.scores |= {f"{domain}_{name}": value for name, value in scene_scores(confusion, data.class_names).items()}

    def _score(self, module: L.LightningModule) -> None:
        gathered = {domain: gather_outputs(self._batches.pop(domain, [])) for domain in Domain}
        self.outputs = {domain: outputs for domain, outputs in gathered.items() if outputs is not None}
        self.scores, data = {}, getattr(module.trainer, "datamodule", None)
        for domain, outputs in self.outputs.items():
            if isinstance(data, SceneDataModule):
                self._score_scenes(module.trainer, data, domain, outputs)
            elif outputs.labels is not None:
                if outputs.labels.shape != outputs.predictions.shape:
                    raise DataError(
                        f"The {domain}'s labels have shape {tuple(outputs.labels.shape)} but the predictions "
                        f"{tuple(outputs.predictions.shape)}. Is per_point set alike in the data and the backbone?"
                    )
                scores = _scores_of(outputs, outputs.labels, module if domain is Domain.TARGET else None)
                self.scores |= {f"{domain}_{name}": value for name, value in scores.items()}
        if Domain.TARGET in self.outputs:
            self.scores |= label_free_scores(self.outputs[Domain.TARGET].logits)

    def on_validation_epoch_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        self._score(pl_module)
        if trainer.sanity_checking:
            return
        if Domain.TARGET in self.outputs:
            self._watch_target(trainer, pl_module, self.outputs[Domain.TARGET])
        for name, value in self.scores.items():
            log_values(pl_module, {f"val/{name}": value}, prog_bar=name in _IN_PROGRESS_BAR)
        if trainer.state.fn == "fit":
            self.history.append({"epoch": trainer.current_epoch, **self.scores})

    def _watch_target(self, trainer: L.Trainer, module: L.LightningModule, target: Outputs) -> None:
        previous, self._previous_predictions = self._previous_predictions, target.predictions
        if previous is not None and previous.shape == target.predictions.shape:
            self.scores["churn"] = (previous != target.predictions).double().mean().item()
        shares = target.predictions.flatten().bincount(minlength=target.logits.shape[-1]) / target.predictions.numel()
        names = class_names_of(module, len(shares))
        self.scores["predicted_classes"] = (shares > 0).sum().item()
        log_values(module, {f"predicted/{name}": share for name, share in zip(names, shares.tolist(), strict=True)})
        # An untrained network predicts one class too, so the first quarter of a run is not judged.
        judged = 4 * (trainer.current_epoch + 1) > (trainer.max_epochs or 0)
        if judged and shares.max() >= _COLLAPSED_SHARE and not self._warned and trainer.is_global_zero:
            self._warned, commonest = True, names[int(shares.argmax())]
            warnings.warn(
                f"The model may have collapsed: it calls {shares.max():.0%} of the target {commonest!r}.",
                stacklevel=1,
            )

    def on_test_epoch_end(self, trainer: L.Trainer, pl_module: L.LightningModule) -> None:
        self._score(pl_module)
        log_values(pl_module, {f"test/{name}": value for name, value in self.scores.items()})

    def state_dict(self) -> dict[str, Any]:
        return {"history": self.history, "predictions": self._previous_predictions}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.history, self._previous_predictions = state_dict["history"], state_dict["predictions"]
