import random
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from torch import nn

from tests.support import assert_identical, write_images
from uda_lightning.data.catalog import Sample
from uda_lightning.data.images.features import cached_features
from uda_lightning.data.images.preparation import ImagePreparation
from uda_lightning.data.needs import FrozenBackbone


class Pooling(nn.Module):
    def __init__(self, gain=1.0):
        super().__init__()
        self.weight, self.gain = nn.Parameter(torch.ones(3)), gain

    def forward(self, images):
        return self.gain * self.weight * images.mean((2, 3))


@pytest.fixture
def samples():
    return [Sample(path) for path in sorted(write_images("photos", count=1).rglob("*.jpg"))]


def cache_of(samples, backbone, **options):
    return cached_features(samples, ImagePreparation(16, **options), FrozenBackbone(backbone, 3), torch.device("cpu"))


def assert_features_are_its_own(samples, backbone, **options):
    inputs = torch.stack([ImagePreparation(16, **options)(sample.path) for sample in samples])
    cached = cache_of(samples, backbone, **options).rows["features"]
    torch.testing.assert_close(torch.tensor(cached), backbone(inputs).detach())


def test_backbones_that_differ_in_an_attribute_or_in_code_share_nothing(samples, monkeypatch):
    for gain in (1.0, 1.01, 1.0):
        assert_features_are_its_own(samples, Pooling(gain))
    monkeypatch.setattr(Pooling, "forward", lambda self, images: images.amax((2, 3)))
    assert_features_are_its_own(samples, Pooling())


def test_rounding_does_not_rebuild_the_cache(samples):
    paths = [cache_of(samples, Pooling(gain)).path for gain in (1.0, 2.0, 1.000001, 2.0)]
    assert paths[:2] == paths[2:] and paths[0] != paths[1]


def test_each_range_has_its_own_features():
    Image.fromarray(np.arange(1024, dtype=np.uint16).reshape(32, 32)).save("deep.png")
    for white in (1023, 4095):
        assert_features_are_its_own([Sample(Path("deep.png"))], Pooling(), value_range=(0, white))


def test_the_probe_leaves_the_global_generators_alone(samples, monkeypatch):
    monkeypatch.setattr(Pooling, "forward", lambda self, images: images.mean((2, 3)) + 0 * torch.rand(()))
    cache_of(samples, Pooling())
    states = lambda: (random.getstate(), np.random.get_state()[1].tolist())  # noqa: E731, NPY002
    before, torch_before = states(), torch.get_rng_state()
    cache_of(samples, Pooling())
    assert states() == before
    assert_identical(torch.get_rng_state(), torch_before)


def test_a_backbone_does_not_inherit_the_features_of_one_whose_probe_was_dropped(samples):
    for probe in cache_of(samples, Pooling()).path.parent.glob("*-probe*.npy"):
        probe.unlink()
    assert_features_are_its_own(samples, Pooling(100.0))
