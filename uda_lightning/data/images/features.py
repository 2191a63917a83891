"""A frozen backbone's output for every image, computed once and kept on disk."""

from collections.abc import Iterator
from functools import partial
from itertools import count, islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from uda_lightning.data.cache import CachedRows, cached_array, cached_rows, content_hash, key_of, sample_stamps
from uda_lightning.data.catalog import Sample
from uda_lightning.data.images.preparation import ImagePreparation
from uda_lightning.data.needs import FrozenBackbone
from uda_lightning.data.workers import all_or_errors, attempt_all
from uda_lightning.networks.backbones import weights_hash

_BATCH = 8
_ROUNDING = 1e-4  # of the largest feature: more than another number of threads changes


def _prepare(sample: Sample, preparation: ImagePreparation) -> NDArray:
    return preparation(sample.path).numpy()


@torch.no_grad()
def _features(backbone: nn.Module, inputs: NDArray, device: torch.device) -> NDArray:
    dtype = next(backbone.parameters(), torch.empty(0)).dtype
    return backbone(torch.from_numpy(inputs).to(device, dtype)).float().cpu().numpy()


def _probe(backbone: nn.Module, size: int, device: torch.device) -> NDArray:
    """The features of two fixed inputs, noise and a ramp, which span the values of a standardised image."""
    noise = np.random.default_rng(0).uniform(-3, 3, (3, size, size))
    inputs = np.stack([noise, np.linspace(-3, 3, noise.size).reshape(noise.shape)]).astype(np.float32)
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        return _features(backbone, inputs, device).ravel()


def _variant(key: str, probe: NDArray) -> int:
    """Tells apart the backbones that share `key` but compute different things, through an attribute or their code.

    Their answers to the probe are stored and compared, because a hash of one would change with its rounding.
    """

    tolerance = _ROUNDING * np.abs(probe[np.isfinite(probe)]).max(initial=0)
    stored = (cached_array(f"{key}-probe{slot}", len(probe), probe.dtype, lambda: [probe]).rows for slot in count())
    alike = (one for one in stored if one.shape == probe.shape and np.allclose(one, probe, 0, tolerance, True))
    return content_hash(next(alike).tobytes())  # not its slot, which another backbone may take once it is dropped


def features_of(images: Iterator[NDArray], frozen: FrozenBackbone, device: torch.device) -> Iterator[NDArray]:
    """The backbone's outputs for prepared images, a batch at a time."""
    backbone = frozen.module.to(device).eval()
    while batch := list(islice(images, _BATCH)):
        # A short batch may round differently, and which images end up in it depends on their folders.
        yield _features(backbone, np.stack(batch + batch[-1:] * (_BATCH - len(batch))), device)[: len(batch)]


def cached_features(
    samples: list[Sample], preparation: ImagePreparation, frozen: FrozenBackbone, device: torch.device
) -> CachedRows:
    def rows(places: list[int]) -> Iterator[NDArray]:
        prepare = partial(_prepare, preparation=preparation)
        prepared = attempt_all(prepare, [samples[place] for place in places], "Computing features")
        return features_of(all_or_errors(prepared), frozen, device)

    backbone = frozen.module.to(device).eval()
    key = key_of(preparation.settings(), weights_hash(backbone))
    key += f"-{_variant(key, _probe(backbone, preparation.size, device))}"
    return cached_rows(key, sample_stamps(samples), np.dtype([("features", np.float32, (frozen.width,))]), rows)
