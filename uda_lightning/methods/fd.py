"""The method FD."""

from typing import Any

import lightning as L
import torch
from torch import Tensor

from uda_lightning import losses
from uda_lightning.callbacks import LambdaSchedule
from uda_lightning.data import Domain, PairedBatch
from uda_lightning.methods.base import Terms
from uda_lightning.methods.geometric import GeometricMethod
from uda_lightning.networks import AveragedNetwork
from uda_lightning.ops import deformations


class FD(GeometricMethod):
    """`L = CE + λ w L_sd`: on a distorted view, the network matches an averaged teacher's features of a mild one.

    Feature self-distillation (Cardace et al., 2023): its first stage.

    Args:
        distillation_weight: w.
        teacher_decay: The decay of the teacher's moving average.
        teacher_temperature: Sharpens the softmax over the teacher's features.
        student_temperature: The same for the student's.
    """

    extra_views = 1

    def __init__(
        self,
        distillation_weight: float = 1.0,
        teacher_decay: float = 0.999,
        teacher_temperature: float = 0.1,
        student_temperature: float = 0.5,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.distillation_weight = distillation_weight
        self.teacher_temperature, self.student_temperature = teacher_temperature, student_temperature
        self.teacher = AveragedNetwork(self.network, teacher_decay)

    def method_callbacks(self) -> list[L.Callback]:
        return [*super().method_callbacks(), LambdaSchedule(1.0, "gaussian")]

    def optimizer_step(self, *args: Any, **kwargs: Any) -> None:
        super().optimizer_step(*args, **kwargs)
        self.teacher.update(self.network, self.global_step + 1)  # Lightning counts the step after this hook

    def distill(self, points: Tensor, mild_view: Tensor, domain: Domain) -> tuple[Tensor, Tensor]:
        """The student's logits, and its distance from the teacher."""
        bent = deformations.distort(deformations.distort(points, 0.2, 0.4), 0.8, 1.6)
        chance, size = torch.rand(2, len(points), 1, 1, device=points.device)
        student = self.encode(torch.where(chance < 0.95, bent, points) * (0.7 + 0.8 * size), domain)
        aim = losses.probabilities_of(self.teacher(mild_view, domain).features / self.teacher_temperature)
        return student.logits, losses.soft_cross_entropy(student.features / self.student_temperature, aim).mean()

    def losses(self, batch: PairedBatch) -> Terms:
        logits, on_source = self.distill(batch.source.inputs, batch.source.views[0], Domain.SOURCE)
        _, on_target = self.distill(batch.target.inputs, batch.target.views[0], Domain.TARGET)
        return {
            "source": losses.cross_entropy(logits, batch.source.labels),
            "distillation": self.distillation_weight * self.strength * (on_source + on_target) / 2,
        }
