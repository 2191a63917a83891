import csv
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from lightning.pytorch.callbacks import ModelCheckpoint
from PIL import Image
from torch import nn
from torch.utils.data import TensorDataset

from tests.estimation.synthetic import WIDTH, Domains
from tests.support import TINY_IMAGES, TINY_POINTS, fit, fit_run, results_of, run, small, write_clouds, write_images
from uda_lightning import DANN, PTSFA, ClassMatching, SourceOnly, load, predict
from uda_lightning.callbacks import SelfTraining
from uda_lightning.data import PairedDataModule
from uda_lightning.errors import SettingError
from uda_lightning.estimation import find_unknown, match_classes
from uda_lightning.evaluation import open_set_scores
from uda_lightning.testing import differences, toy_data, toy_model

NAMES = [f"class {number}" for number in range(8)]


def features_model(method=ClassMatching):
    torch.manual_seed(0)
    network = {"backbone": nn.Identity(), "feature_dim": WIDTH, "freeze_backbone": True, "bottleneck_dim": 32}
    return method(num_classes=8, optimizer="adamw", learning_rate=0.01, **network, **small(method))


def open_data(classes=12, labelled=True, **options):
    domains = Domains(shift=0.6)
    source, target = domains.source(8), domains.target([30] * classes)
    options = {"class_names": NAMES, "unknown_classes": True, "steps_per_epoch": 20, "seed": 0, **options}
    return PairedDataModule(TensorDataset(*source), TensorDataset(*target[: 1 + labelled]), **options)


def test_the_scores_by_hand():
    labels, predictions = torch.tensor([0, 0, 1, 1, 2, 5, -1]), torch.tensor([0, 2, 1, 1, 2, 0, 0])
    novelty = torch.tensor([0.1, 0.9, 0.2, 0.3, 1.0, 0.3, 9])
    expected = {"known_accuracy": 0.75, "unknown_recall": 0.5, "h_score": 0.6, "novelty_auroc": 6.5 / 8}
    assert open_set_scores(predictions, labels, novelty, 2) == pytest.approx(expected)


@pytest.mark.parametrize("method", [ClassMatching, SourceOnly, DANN])
def test_unknown_classes_are_found_and_kept_out_of_training(method):
    model, seen = features_model(method), []
    losses = model.losses
    model.losses = lambda batch: seen.append(batch.target and batch.target.indices) or losses(batch)
    scores = fit(model, open_data(), epochs=3).callback_metrics
    assert scores["val/target_h_score"] > 0.95 and scores["val/target_novelty_auroc"] > 0.98
    assert (torch.cat(seen) >= 8 * 30).float().mean() < 0.02  # a third of the target


def test_nothing_is_made_up_where_no_class_is_unknown():
    assert fit(features_model(), open_data(classes=8), epochs=3).callback_metrics["val/target_accuracy"] > 0.98


def test_new_classes_that_lie_close_to_old_ones_are_found_without_a_pretrained_backbone():
    domains = Domains(shift=0.2)
    domains.moved[8:] = domains.moved[8:].lerp(domains.moved[:4], 0.4)
    (source, source_labels), (target, labels) = domains.source(8), domains.target()
    matched = match_classes(source, source_labels, target, 8).probabilities.argmax(1)
    novelty = find_unknown(source, source_labels, target, matched, is_pretrained=False)
    scores = novelty(target)
    assert scores.max() < 0.5 and (novelty.is_unknown(scores) == (labels >= 8)).float().mean() > 0.9


def test_the_threshold_owes_nothing_to_target_labels():
    labelled, unlabelled = features_model(), features_model()
    fit(labelled, open_data(), epochs=2)
    fit(unlabelled, open_data(labelled=False), epochs=2)
    assert not differences(labelled, unlabelled)
    torch.testing.assert_close(labelled.novelty.state(), unlabelled.novelty.state(), rtol=0, atol=0)


def test_without_the_option_novelty_still_ranks_and_nothing_is_called_unknown():
    model = features_model()
    fit(model, open_data(labelled=False, unknown_classes=False), epochs=1)
    features, labels = Domains(shift=0.6).target()
    novelty = model.eval().assess(features)["novelty"]
    assert novelty[labels >= 8].quantile(0.05) > novelty[labels < 8].quantile(0.95)
    assert not model.novelty.is_unknown(novelty).any()


@pytest.mark.parametrize("epoch", [1, 3])
def test_a_point_run_with_unknown_classes_resumes_exactly(epoch):
    def trained(resume=None):
        saver = ModelCheckpoint(".", "{epoch}", save_top_k=-1, save_on_train_epoch_end=True)
        model, callbacks = toy_model(PTSFA), [SelfTraining(1, 2, information_weight=0.3), saver]
        fit(model, toy_data(unknown_classes=True), 3, resume, callbacks=callbacks, enable_checkpointing=True)
        return model

    first, second = trained(), trained(f"epoch={epoch}.ckpt")
    assert not differences(first, second)
    torch.testing.assert_close(first.novelty.state(), second.novelty.state(), rtol=0, atol=0)


def test_segmentation_is_refused():
    with pytest.raises(SettingError, match="unknown_classes is for classification"):
        fit(toy_model(PTSFA, "segmentation"), toy_data("segmentation", unknown_classes=True))


def write_stripes(folder, count=8):
    Path(folder).mkdir()
    for number in range(count):
        pixels = np.random.default_rng(number).integers(0, 20, (40, 48, 3)) + 235 * (np.arange(48) // 4 % 2)[:, None]
        Image.fromarray(pixels.astype(np.uint8)).save(Path(folder, f"{number}.png"))


def write_rings(folder, count=8):
    Path(folder).mkdir()
    for number in range(count):
        angles = np.random.default_rng(number).uniform(0, 7, 48)
        np.save(Path(folder, f"{number}.npy"), np.stack([np.cos(angles), np.sin(angles), angles / 700], axis=1))


@pytest.mark.filterwarnings("ignore:The model may have collapsed")
@pytest.mark.parametrize(
    ("arguments", "write", "write_new"),
    [
        (["--config=images_cpu.yaml", *TINY_IMAGES], write_images, write_stripes),
        (["--config=points_cpu.yaml", *TINY_POINTS, "--self_training.rounds=1"], write_clouds, write_rings),
    ],
    ids=["images", "points"],
)
def test_a_labelled_target_may_hold_new_classes(arguments, write, write_new, capsys):
    write("source", count=8), write("target", count=8, seed=1), write_new("target/new")
    arguments = [*arguments, "--data.source=source", "--data.target=target", "--report=true"]
    run("fit", *arguments, status=2)
    assert "set unknown_classes to true" in capsys.readouterr().err

    folder = fit_run(*arguments, "--data.unknown_classes=true")
    results, checkpoint = results_of(folder), folder / "checkpoints" / "last.ckpt"
    with (folder / "predictions.csv").open() as file:
        rows = list(csv.DictReader(file))
    is_new = np.array([Path(row["path"]).parent.name == "new" for row in rows])
    is_unknown = np.array([row["class"] == "unknown" for row in rows])
    assert results["target_unknown_recall"] == pytest.approx(is_unknown[is_new].mean())
    assert "H-score" in capsys.readouterr().out and "Estimated share" in (folder / "report.html").read_text()

    threshold = load(checkpoint).novelty.threshold
    for row, again in zip(rows, predict(checkpoint, "target"), strict=True):
        assert again.class_name == row["class"] and again.novelty == pytest.approx(float(row["novelty"]), abs=1e-3)
        assert (again.novelty > threshold) == (again.class_name == "unknown")

    Path("labels.csv").write_text(
        "path,class\n" + "".join(f"{r['path']},{Path(r['path']).parent.name}\n" for r in rows)
    )
    run("test", f"--ckpt_path={checkpoint}", "--labels=labels.csv")
    scores = json.loads(capsys.readouterr().out)
    assert scores["target_h_score"] == results["target_h_score"] and scores["target_novelty_auroc"] > 0.95
