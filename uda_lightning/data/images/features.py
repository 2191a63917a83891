"""A frozen backbone's output for every image, computed once and kept on disk."""

import hashlib
from collections.abc import Iterator
from dataclasses import asdict
from functools import partial
from itertools import islice

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

from uda_lightning.data.cache import CachedRows, all_or_errors, attempt_all, cached_rows, fingerprint
from uda_lightning.data.catalog import Sample
from uda_lightning.data.images.preparation import ImagePreparation
from uda_lightning.data.images.readers import read_image

_BATCH = 8


def _identity(backbone: nn.Module) -> str:
    digest = hashlib.sha256(repr(backbone).encode())
    for tensor in backbone.state_dict().values():
        digest.update(tensor.detach().cpu().flatten().view(torch.uint8).numpy())
    return digest.hexdigest()


def _prepare(sample: Sample, preparation: ImagePreparation) -> NDArray:
    return preparation(read_image(sample.path)).numpy()


def cached_features(
    samples: list[Sample], preparation: ImagePreparation, backbone: nn.Module, width: int, device: torch.device
) -> CachedRows:
    def rows() -> Iterator[NDArray]:
        backbone.to(device).eval()
        prepared = attempt_all(partial(_prepare, preparation=preparation), samples, "Computing features")
        images = all_or_errors(prepared)
        while batch := list(islice(images, _BATCH)):
            # A short batch may round differently, and which images end up in it depends on their folders.
            inputs = torch.from_numpy(np.stack(batch + batch[-1:] * (_BATCH - len(batch))))
            with torch.no_grad():
                features = backbone(inputs.to(device, next(backbone.parameters()).dtype))
            yield features[: len(batch)].float().cpu().numpy()

    key = fingerprint(samples, [asdict(preparation), _identity(backbone)])
    return cached_rows(key, len(samples), np.dtype([("features", np.float32, (width,))]), rows)
