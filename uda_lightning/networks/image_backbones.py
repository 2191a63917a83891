"""Any timm model as a backbone, and the feature pyramid that IDAL puts on it."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from typing import Any, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from uda_lightning.errors import SettingError, require
from uda_lightning.networks.heads import Linear
from uda_lightning.ops.dispatch import has_bfloat16, is_exporting

_PYRAMID_LEVELS = 4
_weights_follow = ContextVar("weights_follow", default=False)


@contextmanager
def without_pretrained_weights() -> Iterator[None]:
    """Build backbones with no download and no file, because a checkpoint is about to fill them."""
    token = _weights_follow.set(True)
    try:
        yield
    finally:
        _weights_follow.reset(token)


def fixed_input_size(name: str) -> int | None:
    """The side that a timm model is built for, if it takes no other."""
    import timm

    try:
        config = timm.get_pretrained_cfg(name)
    except RuntimeError:  # building it will say what is wrong with the name
        return None
    return config.input_size[-1] if config is not None and config.fixed_input_size else None


class TimmBackbone(nn.Module):
    """A timm model without its classifier: `(B, 3, H, W) -> (B, num_features)`.

    Args:
        name: As timm lists it, with or without a tag for the weights: `resnet50.tv_in1k`.
        pretrained: Start from the pretrained weights, which are downloaded once.
        weights: A local file of weights to start from instead.
        image_size: The input's side, where it is not the model's own.
    """

    is_frozen = False  # the network that freezes it says so

    def __init__(
        self, name: str, pretrained: bool = True, weights: str | None = None, image_size: int | None = None
    ) -> None:
        import timm

        super().__init__()
        if _weights_follow.get():
            pretrained, weights = False, None
        # A name with a source, such as hf-hub:, would let a checkpoint choose what is fetched.
        require(
            ":" not in name and timm.is_model(name),
            f"The backbone {name!r} is not dgcnn, edge_pyramid, edge_unet, pointnet or a model that timm lists.",
        )
        require(weights is None or Path(weights).is_file(), f"The weights file {weights} does not exist.")
        try:
            config = timm.get_pretrained_cfg(name)
        except RuntimeError as error:
            raise SettingError(f"timm has no weights called {name!r}.") from error
        fixed_size = bool(config and config.fixed_input_size)
        options: dict[str, Any] = {"img_size": image_size} if fixed_size and image_size else {}
        if weights is not None:
            options["pretrained_cfg_overlay"] = {"file": weights, "custom_load": weights.endswith(".npz")}
        try:
            self.model: Any = timm.create_model(name, pretrained or weights is not None, num_classes=0, **options)
        except Exception as error:
            raise SettingError(
                f"Cannot load the weights of {name} ({type(error).__name__}: {str(error)[:200]}). "
                "Without a network, give a file of them as `weights` in backbone_options."
            ) from error
        self._is_transformer = isinstance(self.model, timm.models.VisionTransformer)
        for layer in self.model.modules():
            if type(layer) is nn.Linear:
                layer.__class__ = Linear
        self.num_features: int = getattr(self.model, "head_hidden_size", 0) or cast(int, self.model.num_features)
        data = timm.data.resolve_model_data_config(self.model)
        self.preprocessing = {
            "size": image_size or data["input_size"][-1],
            "crop_share": min(1.0, data["crop_pct"]),
            "interpolation": data["interpolation"],
            "mean": tuple(data["mean"]),
            "std": tuple(data["std"]),
            "fixed_size": fixed_size,
        }

    def scale_widths(self) -> list[int]:
        """The widths of the last few feature maps, if they differ in size. A ViT's and a ConvMixer's do not."""
        levels = list(getattr(self.model, "feature_info", []))[-_PYRAMID_LEVELS:]
        has_scales = len({level["reduction"] for level in levels}) == len(levels) > 1
        return (
            [level["num_chs"] for level in levels]
            if has_scales and hasattr(self.model, "forward_intermediates")
            else []
        )

    def forward(self, images: Tensor) -> Tensor:
        if self._is_fixed_on_cpu(images) and has_bfloat16():
            with torch.autocast("cpu", torch.bfloat16), _plain_attention(self.model):
                return self.model(_channels_last(images)).float()
        return self.model(_channels_last(images))

    def _is_fixed_on_cpu(self, images: Tensor) -> bool:
        """The same for a frozen transformer's cached features and for its predictions, so that the two agree."""
        is_plain = images.is_cpu and images.dtype == torch.float32 and not is_exporting()
        return self._is_transformer and is_plain and self.is_frozen

    def forward_with_scales(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        last, maps = self.model.forward_intermediates(_channels_last(images), indices=len(self.scale_widths()))
        return self.model.forward_head(last), maps


@contextmanager
def _plain_attention(model: nn.Module) -> Iterator[None]:
    """In bfloat16 on a CPU, two products and a softmax take half the time of PyTorch's fused attention."""
    fused: list[Any] = [layer for layer in model.modules() if getattr(layer, "fused_attn", False)]
    for layer in fused:
        layer.fused_attn = False
    try:
        yield
    finally:
        for layer in fused:
            layer.fused_attn = True


def _channels_last(images: Tensor) -> Tensor:
    """Convolutions are faster in this layout on CPUs and on tensor cores. On MPS it spoils BatchNorm's gradients."""
    if images.device.type not in ("cpu", "cuda") or torch.compiler.is_exporting():
        return images
    return images.contiguous(memory_format=torch.channels_last)


class FeaturePyramid(nn.Module):
    """A feature pyramid (Lin et al., 2017) pooled into one vector, beside the backbone's own pooled output.

    Each level passes through a convolution, BatchNorm and ReLU before it is averaged. Without the ReLU the whole
    pyramid would be a linear map of the averaged feature maps.

    Args:
        backbone: One whose feature maps differ in size.
        width: The channels of each level.
    """

    def __init__(self, backbone: TimmBackbone, width: int = 256) -> None:
        super().__init__()
        widths = backbone.scale_widths()
        self.pretrained = backbone
        self.laterals = nn.ModuleList(nn.Conv2d(channels, width, 1) for channels in widths)
        self.outputs = nn.ModuleList(
            nn.Sequential(nn.Conv2d(width, width, 3, padding=1, bias=False), nn.BatchNorm2d(width), nn.ReLU())
            for _ in widths
        )
        self.num_features = backbone.num_features + width * len(widths)
        self.preprocessing = backbone.preprocessing

    def forward(self, images: Tensor) -> Tensor:
        pooled, maps = self.pretrained.forward_with_scales(images)
        vectors, coarser = [pooled], None
        for level in reversed(range(len(maps))):
            merged = self.laterals[level](maps[level])
            if coarser is not None:
                merged = merged + F.interpolate(coarser, size=merged.shape[-2:], mode="nearest")
            vectors.append(self.outputs[level](merged).mean((-2, -1)))
            coarser = merged
        return torch.cat(vectors, dim=1)
