"""Export to ONNX."""

import copy
import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from os import PathLike
from pathlib import Path

import torch
from torch import Tensor, nn

from uda_lightning.data.images.preparation import ImagePreparation
from uda_lightning.errors import require
from uda_lightning.inference.loading import Model, loaded
from uda_lightning.inference.prediction import is_for_scenes, preparation_of
from uda_lightning.methods import AdaptationModule
from uda_lightning.writing import replacing

FOR_SCENES = (
    "This network labels tiles, not scenes. Its caller must thin the scene to voxel_size, add each voxel's heights "
    "and attributes, cut tiles of num_points voxels with the coarsest first, average the probabilities where tiles "
    "overlap, and give each point its voxel's entry of label_ids. uda_lightning.inference.label_with does all that."
)


class _Exported(nn.Module):
    def __init__(self, model: AdaptationModule) -> None:
        super().__init__()
        self.model = model

    def forward(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        logits = self.model(inputs)
        return logits, logits.softmax(-1)


@contextmanager
def _without_optimizer_notes() -> Iterator[None]:
    """It warns of every constant that it leaves unfolded, which changes no result."""
    logger = logging.getLogger("onnxscript.optimizer")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        yield
    finally:
        logger.setLevel(level)


def export_onnx(
    model: Model,
    path: str | PathLike[str],
    example: Tensor | None = None,
    overwrite: bool = True,
) -> None:
    """Write the target's network as one file that maps `inputs` to `logits` and `probabilities`, at any batch size.

    Its metadata has `class_names`, `preprocessing` and `reading` as JSON, and for scenes `instructions`.

    Args:
        model: A checkpoint's path, or a loaded model.
        path: The file to write.
        example: A batch, needed only for a model that was trained on your own Datasets.
        overwrite: Replace a file that exists, as `torch.save` does.
    """
    require(find_spec("onnxscript"), "Export needs more packages: pip install 'uda-lightning[onnx]'.")
    model = loaded(model)
    if example is None:
        preparation = preparation_of(model)
        if isinstance(preparation, ImagePreparation):
            example = torch.zeros(1, 3, preparation.size, preparation.size)
        else:
            example = torch.zeros(1, preparation.num_points, preparation.width)
    # A copy, so that the caller's model keeps its device and mode. The trainer is not part of it.
    exported = _Exported(copy.deepcopy(model)).cpu().float().eval()
    with _without_optimizer_notes():
        program = torch.onnx.export(
            exported,
            (torch.cat([example[:1]] * 2).cpu().float(),),  # a batch of one would be taken for a constant
            input_names=["inputs"],
            output_names=["logits", "probabilities"],
            dynamic_shapes=({0: torch.export.Dim("batch", min=1)},),
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    for node in program.model.graph.all_nodes():  # the exporter records source paths of this machine
        node.metadata_props.clear()
    # Programs pass `preprocessing` on as keyword arguments, so what concerns the reading of a cloud is kept apart.
    preprocessing = dict(model.preprocessing or {})
    reading = {name: preprocessing.pop(name) for name in ("remove_strays", "columns") if name in preprocessing}
    metadata: dict[str, object] = {
        "class_names": model.class_names,
        "preprocessing": preprocessing or None,
        "reading": reading,
    }
    if is_for_scenes(model):
        metadata["instructions"] = FOR_SCENES
    program.model.metadata_props.update({name: json.dumps(value) for name, value in metadata.items()})
    with replacing(Path(path), overwrite) as partial:
        partial.write_bytes(program.model_proto.SerializeToString())
