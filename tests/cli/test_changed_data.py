"""Data that were copied, moved or changed between one command and the next."""

import json
import shutil
from pathlib import Path

import lightning as L
import numpy as np
import pytest
import torch

from tests.support import TINY_IMAGES, blob, fit, fit_run, results_of, run, write_clouds, write_images, write_shards
from uda_lightning import PTSFA, AdaBN, losses
from uda_lightning.callbacks import SaveCheckpoints, SelfTraining
from uda_lightning.data import PointCloudDataModule
from uda_lightning.errors import DataError, SettingError
from uda_lightning.networks import SampleValues
from uda_lightning.testing import toy_model

pytestmark = pytest.mark.filterwarnings("ignore:The model may have collapsed")
CHANGES = {
    "removed": lambda: Path("scans/bed/0_1.npy").unlink(),
    "added": lambda: write_clouds("scans/", ("bed",), count=9, seed=7),
    "replaced": lambda: np.save("scans/bed/0_1.npy", blob(2, np.random.default_rng(9))),
}


class StopAfter(L.Callback):
    def __init__(self, epoch):
        self.epoch = epoch

    def on_train_epoch_end(self, trainer, module):
        trainer.should_stop = trainer.current_epoch == self.epoch


class FirstStep(L.Callback):
    """What the model predicts for the target, and the labels that it is about to be taught."""

    def __init__(self, labels_of):
        self.labels_of, self.predicted = labels_of, None

    def on_train_batch_start(self, trainer, model, batch, batch_idx):
        if self.predicted is None:
            with torch.no_grad():
                self.predicted = model.eval()(next(iter(trainer.datamodule.predict_dataloader())).inputs).argmax(-1)
            self.taught = self.labels_of(model.train()).clone()


def folders():
    return PointCloudDataModule("cad", "scans", num_points=32, steps_per_epoch=8, eval_batch_size=64, rotate=False)


def interrupted(model, epochs, stop, *callbacks):
    write_clouds("cad"), write_clouds("scans", seed=1)
    fit(
        model,
        folders(),
        epochs,
        callbacks=[*callbacks, StopAfter(stop), SaveCheckpoints(".")],
        enable_checkpointing=True,
    )


@pytest.mark.parametrize("change", CHANGES)
def test_a_round_that_is_resumed_on_other_files_labels_them_afresh(change):
    interrupted(toy_model(AdaBN, learning_rate=0.02), 2, 2, SelfTraining(1, 2, threshold=0.0))
    CHANGES[change]()
    rounds = SelfTraining(1, 2, threshold=0.0)
    first = FirstStep(lambda _: rounds.pseudo_labels)
    fit(toy_model(AdaBN), folders(), 2, resume="last.ckpt", callbacks=[rounds, first])
    assert torch.equal(first.taught, first.predicted) and len(first.taught.unique()) > 1


@pytest.mark.parametrize("change", CHANGES)
def test_so_does_a_stage(change):
    interrupted(toy_model(PTSFA, stage_epochs=2, learning_rate=0.02), 5, 1)
    CHANGES[change]()
    first = FirstStep(lambda model: model.pool_labels.values)
    fit(toy_model(PTSFA, stage_epochs=2), folders(), 5, resume="last.ckpt", callbacks=[first])
    assert torch.equal(first.taught, first.predicted) and len(first.taught.unique()) > 1


def test_a_method_that_keeps_its_values_for_other_files_is_stopped():
    class LabelsOnce(AdaBN):
        def __init__(self, **kwargs):
            super().__init__(**kwargs)
            self.labels = SampleValues()

        def use_pools(self, trainer, pools):
            if trainer.current_epoch == 0:
                self.labels.update(pools.target.predictions)

        def losses(self, batch):
            logits = self.encode(batch.target.inputs).logits
            return {"target": losses.cross_entropy(logits, self.labels(batch.target.indices))}

    interrupted(toy_model(LabelsOnce), 3, 0)
    CHANGES["removed"]()
    with pytest.raises(SettingError, match="target_changed"):
        fit(toy_model(LabelsOnce), folders(), 3, resume="last.ckpt")


def test_copies_of_training_files_are_counted_wherever_they_are_scored(points_arguments, capsys):
    shutil.copy("cad/bed/train/0_0.npy", "cad/bed/test/copy.npy")
    for name in ("0_1", "0_2"):
        np.savetxt(f"scans/bed/test/{name}.xyz", np.load(f"cad/bed/train/{name}.npy"))
    shutil.copy("cad/bed/test/0_3.npy", "scans/bed/train/never_trained_on.npy")
    folder = fit_run(*points_arguments, "--data.target_up_axis=y")
    copies = {"source": {"test": 1}, "target": {"train": 0, "test": 2}}
    assert results_of(folder)["copies_of_source"] == copies
    assert "2 of the target's test samples are copies" in capsys.readouterr().out

    shutil.rmtree("cad")
    checkpoint = f"--ckpt_path={folder}/checkpoints/last.ckpt"
    Path("labels.csv").write_text("path,class\nscans/bed/test/0_1.xyz,bed\nscans/bed/test/0_1.npy,bed\n")
    for flags, counted in (([], {"target": copies["target"]}), (["--labels=labels.csv"], 1)):
        run("test", checkpoint, *flags)
        shown = capsys.readouterr()
        assert json.loads(shown.out)["copies_of_source"] == counted and "scores" in shown.err


@pytest.mark.parametrize("kind", ["shards", "images"])
def test_a_target_is_scored_without_the_source(points_arguments, kind, capsys):
    if kind == "shards":  # whose target has numbers, named only by the source
        write_shards("source", names=["bed", "chair", "table"]), write_shards("target", seed=2)
    else:
        write_images("source"), write_images("target", seed=1)
    recipe = (
        points_arguments if kind == "shards" else ["--config=images_cpu.yaml", "--config=method/mcc.yaml", *TINY_IMAGES]
    )
    folder = fit_run(*recipe, "--data.source=source", "--data.target=target")
    shutil.rmtree("source"), Path("target").rename("moved")
    capsys.readouterr()
    run("test", "--ckpt_path", folder / "checkpoints" / "last.ckpt", "--data.target=moved")
    scores = json.loads(capsys.readouterr().out)
    assert scores["target_accuracy"] == results_of(folder)["target_accuracy"] and "source_accuracy" not in scores


@pytest.mark.parametrize("domains", [("cad", "cad/scans"), ("cad/scans", "cad")])
def test_one_domain_inside_the_other_is_refused(domains):
    write_clouds("cad"), write_clouds("cad/scans")
    with pytest.raises(DataError, match=r"\(cad.scans\) lies inside"):
        PointCloudDataModule(*domains).setup("fit")
