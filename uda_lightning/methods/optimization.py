"""The one optimiser of every method, and its learning-rate schedules."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal, get_args

import torch
from torch import nn

from uda_lightning.callbacks import Schedule
from uda_lightning.errors import require

OptimizerName = Literal["adam", "adamw", "sgd"]
RateSchedule = Literal["cosine", "inverse", "constant"]


@dataclass(frozen=True)
class Optimization:
    optimizer: OptimizerName
    learning_rate: float
    backbone_lr_scale: float
    weight_decay: float
    lr_schedule: RateSchedule

    def __post_init__(self) -> None:
        require(self.optimizer in get_args(OptimizerName), f"optimizer must be one of {get_args(OptimizerName)}.")
        require(self.lr_schedule in get_args(RateSchedule), f"lr_schedule must be one of {get_args(RateSchedule)}.")
        require(self.learning_rate > 0, "learning_rate must be above 0.")

    def build(self, module: nn.Module, backbones: Iterable[nn.Module], fused: bool) -> torch.optim.Optimizer:
        in_backbone = {id(parameter) for backbone in backbones for parameter in backbone.parameters()}
        groups = []
        for is_backbone, rate in ((True, self.learning_rate * self.backbone_lr_scale), (False, self.learning_rate)):
            parameters = [p for p in module.parameters() if p.requires_grad and (id(p) in in_backbone) == is_backbone]
            if parameters:
                groups.append({"params": parameters, "lr": rate, "peak_lr": rate})
        if self.optimizer == "sgd":
            return torch.optim.SGD(groups, momentum=0.9, nesterov=True, weight_decay=self.weight_decay)
        kind = torch.optim.Adam if self.optimizer == "adam" else torch.optim.AdamW
        return kind(groups, weight_decay=self.weight_decay, fused=fused or None)

    def set_rates(self, optimizers: Iterable[torch.optim.Optimizer], schedule: Schedule, scale: float = 1.0) -> None:
        """A rate is a function of the schedule alone, so there is no scheduler to step, save or fall out of line."""
        factor = {
            "cosine": (1 + math.cos(math.pi * schedule.progress(per_epoch=True))) / 2,
            "inverse": (1 + 20 * schedule.progress()) ** -0.75,  # the usual (1 + 0.001 t)^-0.75 over 20,000 steps
            "constant": 1.0,
        }[self.lr_schedule]
        for optimizer in optimizers:
            for group in optimizer.param_groups:
                if "peak_lr" in group:  # an optimiser that a subclass built is left alone
                    group["lr"] = group["peak_lr"] * factor * scale
