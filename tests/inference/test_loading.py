import json
import sys
from pathlib import Path

import pytest
import timm
import torch

from tests.support import fit, run, write_street
from uda_lightning import PTSFA, AdaBN, SourceOnly, load, predict
from uda_lightning.callbacks import SelfTraining
from uda_lightning.errors import CheckpointError, SettingError
from uda_lightning.networks import DGCNN
from uda_lightning.testing import differences, toy_data, toy_model

RELEASED = Path(__file__).parent / "released"
TRAP = {"class_path": "trap.Trap"}


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*.ckpt")), ids=lambda path: path.stem)
def test_checkpoints_of_released_formats_open_whole_and_resume(path):
    expected, model = json.loads(path.with_suffix(".json").read_text()), load(path)
    assert model.class_names == expected["class_names"] and model.intermediate_domain.spread.any()
    (result,) = predict(model, torch.tensor(expected["points"]))
    assert result.probabilities.tolist() == pytest.approx(expected["probabilities"], abs=1e-5)
    assert result.novelty == pytest.approx(expected.get("novelty"), abs=1e-3)
    rounds = [SelfTraining(**expected["self_training"])] if "self_training" in expected else []  # stopped mid-round
    trainer = fit(model, toy_data(), epochs=3 if rounds else 5, resume=path, callbacks=[*rounds])
    assert all(callback.aligns == (callback.align_within > 0) for callback in rounds)
    assert trainer.global_step == expected["steps"] + 2 and model.training


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*.ckpt")), ids=lambda path: path.stem)
def test_lightnings_own_loader_opens_released_formats(path):
    with path.open("rb") as file:
        for given in (path, file):
            assert not differences(PTSFA.load_from_checkpoint(given, map_location="cpu"), load(path))


@pytest.mark.parametrize("path", sorted(RELEASED.glob("scenes/*.ckpt")), ids=lambda path: path.stem)
def test_released_scene_models_label_as_they_did(path):
    expected, (result,) = json.loads(path.with_suffix(".json").read_text()), predict(path, write_street("new.laz", 1))
    assert list(result.label_ids) == expected["label_ids"]
    assert result.probabilities.tolist() == pytest.approx(expected["probabilities"], abs=1e-3)


@pytest.mark.parametrize(
    "command", ["test", "fit --trainer.max_epochs=9", "self-train --self_training.epochs_per_round=1"]
)
def test_a_run_that_was_trained_with_class_balance_goes_on_with_a_warning(points_checkpoint, command):
    checkpoint = torch.load(points_checkpoint, weights_only=True)
    header = checkpoint["uda_lightning"]
    header["format"] = 2
    for arguments in (header["arguments"], header["settings"]["model"]["init_args"], checkpoint["hyper_parameters"]):
        arguments["class_balance"] = 1.0
    torch.save(checkpoint, "old.ckpt")
    with pytest.warns(UserWarning, match="old.ckpt was trained with class_balance"):
        run(*command.split(), "--ckpt_path=old.ckpt")


def test_a_users_own_backbone_is_given_again():
    model = toy_model(PTSFA, backbone=DGCNN((4,), 8, 3))
    fit(model, toy_data()).save_checkpoint("own.ckpt")
    with pytest.raises(CheckpointError, match=r"backbone=\.\.\."):
        load("own.ckpt")
    assert not differences(load("own.ckpt", backbone=DGCNN((4,), 8, 3)), model)


def test_loading_fetches_no_pretrained_weights():
    torch.save(timm.create_model("test_resnet").state_dict(), "weights.pth")
    model = toy_model(SourceOnly, "images", backbone_options={"weights": "weights.pth"})
    assert torch.equal(model.backbone.model.layer1[0].conv1.weight, torch.load("weights.pth")["layer1.0.conv1.weight"])
    fit(model, toy_data("images"), epochs=1).save_checkpoint("local.ckpt")
    Path("weights.pth").unlink()
    assert not differences(load("local.ckpt"), model)


def test_adabn_refuses_a_network_without_batchnorm():
    with pytest.raises(SettingError, match="none that train"):
        AdaBN(backbone=torch.nn.Linear(3, 4), feature_dim=4, num_classes=2)


class Bomb:
    def __reduce__(self):
        return exec, ("import trap",)


def setting(*names):
    def spoil(checkpoint, value):
        for name in names[:-1]:
            checkpoint = checkpoint[name]
        checkpoint[names[-1]] = value

    return spoil


@pytest.mark.parametrize(
    ("spoil", "value"),
    [
        (setting("callbacks"), Bomb()),
        (setting("hyper_parameters"), {"_class_path": "trap.Trap", "_instantiator": "trap.Trap", "backbone": TRAP}),
        (setting("uda_lightning", "method"), "trap.Trap"),
        *[
            (setting("uda_lightning", "arguments", "backbone"), value)
            for value in (TRAP, json.dumps(TRAP), "trap.Trap", "trap.yaml", "hf-hub:a/b")
        ],
        (setting("uda_lightning", "arguments", "backbone_options"), {"k": TRAP}),
        (setting("uda_lightning", "arguments", "backbone_options"), {"k": json.dumps(TRAP)}),
        (setting("uda_lightning", "settings", "model"), TRAP),
        (setting("uda_lightning", "settings", "data"), TRAP),
        (setting("uda_lightning", "settings", "data", "init_args", "source"), json.dumps(TRAP)),
        (setting("uda_lightning", "settings", "data", "init_args", "config"), "trap.yaml"),
        (setting("uda_lightning", "settings", "trainer", "callbacks"), [TRAP]),
        *[
            (setting("uda_lightning", "settings", "trainer", "strategy"), value)
            for value in (TRAP, "trap.Trap", json.dumps(TRAP))
        ],
        (setting("uda_lightning", "settings", "self_training"), "trap.yaml"),
    ],
)
@pytest.mark.filterwarnings("ignore")
def test_nothing_that_a_checkpoint_names_is_imported(points_checkpoint, spoil, value, monkeypatch):
    from uda_lightning.cli import main

    Path("trap.py").write_text("open('sprung', 'w')\nclass Trap: pass\n")
    Path("trap.yaml").write_text(json.dumps(TRAP))
    monkeypatch.syspath_prepend(Path.cwd())
    checkpoint = torch.load(points_checkpoint, weights_only=True)
    spoil(checkpoint, value)
    torch.save(checkpoint, "foreign.ckpt")
    for command in (["test"], ["fit"], ["predict", "--input", str(points_checkpoint.parents[3] / "target")]):
        assert main([*command, "--ckpt_path=foreign.ckpt"]) in (0, 2)
    assert not Path("sprung").exists() and "trap" not in sys.modules


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda content: b"", "damaged"),
        (lambda content: content[: len(content) // 2], "damaged"),
        (lambda content: content.replace(b"network.classifier.bias", b"network.classifier.bia5"), "damaged"),
    ],
)
def test_a_damaged_file_gets_a_clear_error(points_checkpoint, capsys, spoil, message):
    Path("bad.ckpt").write_bytes(spoil(points_checkpoint.read_bytes()))
    run("test", "--ckpt_path=bad.ckpt", status=2)
    assert f"bad.ckpt is {message}" in capsys.readouterr().err


def test_newer_and_foreign_formats_are_named(points_checkpoint):
    checkpoint = torch.load(points_checkpoint, weights_only=True)
    checkpoint["uda_lightning"]["format"] = 99
    torch.save(checkpoint, "newer.ckpt"), torch.save({"state_dict": {}}, "other.ckpt")
    with pytest.raises(CheckpointError, match=r"format 99.*Upgrade"):
        load("newer.ckpt")
    with pytest.raises(CheckpointError, match="not saved by uda_lightning"):
        load("other.ckpt")
