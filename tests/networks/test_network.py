import pytest
import torch
from torch import nn

from tests.support import fit
from uda_lightning import IDAL, AdaBN, SourceOnly
from uda_lightning.data import PairedDataModule
from uda_lightning.errors import SettingError
from uda_lightning.networks import DEFORMED, FeaturePyramid, Network, TimmBackbone
from uda_lightning.networks.state import ClassPrior
from uda_lightning.testing import differences, toy_data, toy_model


def test_each_domain_has_its_own_statistics_and_deformed_inputs_leave_none():
    network = Network(nn.BatchNorm1d(2, momentum=1.0), 2, 3)
    for domain, centre in (("source", 5.0), ("target", -5.0), (DEFORMED, 100.0)):
        network(torch.tensor([[-1.0, -1.0], [1.0, 1.0]]) + centre, domain)
    network.eval()
    torch.testing.assert_close(network(torch.full((1, 2), 5.0), "source").features, torch.zeros(1, 2))
    torch.testing.assert_close(network(torch.full((1, 2), -5.0)).features, torch.zeros(1, 2))


def test_source_only_never_sees_the_target():
    models, source = (
        (toy_model(SourceOnly), toy_model(SourceOnly, normalization="per_domain")),
        toy_data().splits("source"),
    )
    for model, target in zip(models, (torch.randn(24, 32, 3), 9 + torch.randn(24, 32, 3)), strict=True):
        fit(model, PairedDataModule(source, target, seed=0), epochs=2)
    assert not differences(*models)


def test_adabn_is_source_only_with_the_targets_statistics():
    source, target = toy_data("images").splits("source"), 3 + torch.randn(48, 3, 16, 16)
    backbone = lambda: nn.Sequential(nn.BatchNorm2d(3), nn.AdaptiveAvgPool2d(1), nn.Flatten())  # noqa: E731
    plain, adapted = (toy_model(method, backbone=backbone(), feature_dim=3) for method in (SourceOnly, AdaBN))
    for model in (plain, adapted):
        fit(model, PairedDataModule(source, target, seed=0), epochs=2)
    assert all(map(torch.equal, plain.parameters(), adapted.parameters()))
    torch.testing.assert_close(adapted.backbone[0].running_mean, target.mean((0, 2, 3)))
    assert torch.equal(adapted.eval().encode(target, "source").logits, plain.eval()(target))


def test_the_class_prior_counts_labelled_samples():
    prior = ClassPrior(2)
    prior.observe(torch.tensor([0] * 7 + [1, -100]))
    assert prior.counts.tolist() == [7, 1]


@pytest.mark.parametrize(
    ("name", "has_pyramid"),
    [("resnet50", True), ("resnet101.tv_in1k", True), ("convnext_tiny", True), ("swin_tiny_patch4_window7_224", True),
     ("vit_base_patch16_224", False), ("convmixer_768_32", False), ("mobilenetv3_large_100", True)],
)  # fmt: skip
def test_timm_backbones_get_a_pyramid_where_they_have_scales(name, has_pyramid):
    arguments = {
        "num_classes": 3,
        "backbone": name,
        "backbone_options": {"pretrained": False, "image_size": 64},
        "discriminator_width": 8,
    }
    model = IDAL(**arguments, backbone_lr_scale=0.1)
    assert isinstance(model.backbone, FeaturePyramid) == has_pyramid
    assert model.eval()(torch.randn(1, 3, 64, 64)).shape == (1, 3)
    assert model.backbone.preprocessing["mean"][0] == (0.5 if name.startswith("vit") else 0.485)
    slow, fast = model.configure_optimizers().param_groups
    pretrained = model.backbone.pretrained if has_pyramid else model.backbone
    assert slow["lr"] == pytest.approx(0.1 * fast["lr"]) and len(slow["params"]) == len(list(pretrained.parameters()))


def test_a_pyramid_is_refused_where_there_are_no_scales():
    with pytest.raises(SettingError, match="pyramid needs"):
        toy_model(IDAL, pyramid=True)


@pytest.mark.parametrize("has_instructions", [False, True])
def test_only_a_frozen_transformer_runs_in_bfloat16_and_only_where_the_cpu_has_it(has_instructions, monkeypatch):
    monkeypatch.setattr("uda_lightning.networks.image_backbones.has_bfloat16", lambda: has_instructions)
    backbone, images = TimmBackbone("test_vit", pretrained=False, image_size=48).eval(), torch.randn(4, 3, 48, 48)
    exact = backbone(images).detach()
    torch.testing.assert_close(backbone.requires_grad_(False)(images), exact)  # as Lightning's `freeze` leaves it
    frozen = Network(backbone, backbone.num_features, 2, frozen=True).backbone(images)
    assert frozen.dtype == torch.float32 and torch.allclose(frozen, exact, atol=1e-5) != has_instructions
    assert (frozen - exact).norm() < 0.03 * exact.norm()
