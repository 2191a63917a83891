"""Scores whole scenes, a file at a time, on the labels of their original points."""

import lightning as L
import torch
from torch import Tensor

from uda_lightning.data import IGNORED, Domain, SceneDataModule
from uda_lightning.data.scenes.dataset import is_in
from uda_lightning.data.scenes.tiles import stitch
from uda_lightning.evaluation import confusion_matrix
from uda_lightning.evaluation.outputs import from_every_process
from uda_lightning.training import DomainModel


def scene_confusion(trainer: L.Trainer, model: DomainModel, data: SceneDataModule, domain: Domain) -> Tensor:
    """Counts with true classes in rows. Each process does a share of the files."""

    def logits_of(tiles: Tensor) -> Tensor:
        with trainer.precision_plugin.forward_context():
            return model.encode_views(tiles.to(model.device, model.classifier.weight.dtype), domain).logits

    files, label_map, area = data.scored_scenes(domain)
    confusion = torch.zeros(model.num_classes, model.num_classes, dtype=torch.long)
    for file in files[trainer.global_rank :: trainer.world_size]:
        cloud, scene, voxels = file.prepare()
        assert cloud.labels is not None
        labels = label_map(cloud.labels)
        labels[~is_in(area, scene, voxels)] = IGNORED
        classes = stitch(scene, file.preparation.num_points, logits_of).classes[voxels]
        confusion += confusion_matrix(torch.from_numpy(classes), torch.from_numpy(labels), model.num_classes)
    return torch.stack(from_every_process(confusion)).sum(0)
