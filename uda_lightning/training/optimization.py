"""The one optimiser of every method, and its learning-rate schedules."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

import torch
from torch import nn

from uda_lightning.errors import require
from uda_lightning.networks import Network
from uda_lightning.training.schedule import Schedule

OptimizerName = Literal["adam", "adamw", "sgd"]
RateSchedule = Literal["cosine", "inverse", "constant"]


@dataclass(frozen=True)
class Optimization:
    optimizer: OptimizerName
    backbone_lr_scale: float
    weight_decay: float
    lr_schedule: RateSchedule

    def __post_init__(self) -> None:
        require(self.optimizer in get_args(OptimizerName), f"optimizer must be one of {get_args(OptimizerName)}.")
        require(self.lr_schedule in get_args(RateSchedule), f"lr_schedule must be one of {get_args(RateSchedule)}.")

    def build(self, module: nn.Module, learning_rate: float, clips_gradients: bool) -> torch.optim.Optimizer:
        require(learning_rate > 0, "learning_rate must be above 0.")
        # Layers added to a pretrained model learn at the full rate.
        backbones = [part.pretrained for part in module.modules() if isinstance(part, Network)]
        in_backbone = {id(parameter) for backbone in backbones for parameter in backbone.parameters()}
        groups = []
        for is_backbone, scale in ((True, self.backbone_lr_scale), (False, 1.0)):
            parameters = [p for p in module.parameters() if p.requires_grad and (id(p) in in_backbone) == is_backbone]
            if parameters:
                groups.append({"params": parameters, "lr": learning_rate * scale, "lr_scale": scale})
        if self.optimizer == "sgd":
            return torch.optim.SGD(groups, momentum=0.9, nesterov=True, weight_decay=self.weight_decay)
        kind = torch.optim.Adam if self.optimizer == "adam" else torch.optim.AdamW
        # Lightning cannot clip the gradients of a fused optimiser under mixed precision.
        fused = next(module.parameters()).device.type in ("cpu", "cuda") and not clips_gradients
        return kind(groups, weight_decay=self.weight_decay, fused=fused or None)

    def set_rates(self, optimizers: Iterable[torch.optim.Optimizer], schedule: Schedule, peak: float) -> None:
        """A rate is a function of the schedule alone, so there is no scheduler to step, save or fall out of line."""
        factor = {
            "cosine": (1 + math.cos(math.pi * schedule.progress(per_epoch=True))) / 2,
            "inverse": (1 + 20 * schedule.progress()) ** -0.75,  # the usual (1 + 0.001 t)^-0.75 over 20,000 steps
            "constant": 1.0,
        }[self.lr_schedule]
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                if "lr_scale" in group:  # an optimiser that a subclass built is left alone
                    group["lr"] = peak * group["lr_scale"] * factor
