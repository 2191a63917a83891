"""Built-in backbones by name."""

import hashlib
import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import nn

from uda_lightning.errors import SettingError, require, some_of
from uda_lightning.networks.image_backbones import TimmBackbone
from uda_lightning.networks.point_backbones import DGCNN, EdgePyramid, PointNet
from uda_lightning.networks.scene_backbone import EdgeUNet

BackboneOptions = dict[str, bool | int | float | str | list[int] | None]
POINT_BACKBONES = {"dgcnn": DGCNN, "edge_pyramid": EdgePyramid, "pointnet": PointNet, "edge_unet": EdgeUNet}


def build_backbone(name: str, options: Mapping[str, Any]) -> nn.Module:
    build: Callable[..., nn.Module] = POINT_BACKBONES.get(name) or partial(TimmBackbone, name)
    known = inspect.signature(build).parameters
    unknown = [option for option in options if option not in known]
    require(not unknown, f"The backbone {name} has no option {some_of(unknown)}. It has {some_of(known, 10)}.")
    try:
        return build(**options)
    except TypeError as error:
        raise SettingError(f"A value in the backbone_options {dict(options)} has the wrong type.") from error


def weights_hash(backbone: nn.Module) -> str:
    """Of its layers and its weights."""
    digest = hashlib.sha256(repr(backbone).encode())
    for tensor in backbone.state_dict().values():
        digest.update(tensor.detach().cpu().flatten().view(torch.uint8).numpy())
    return digest.hexdigest()
