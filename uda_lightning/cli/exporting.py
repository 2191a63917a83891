"""The `export` command."""

import logging
from argparse import Namespace

from uda_lightning.cli.models import load_model
from uda_lightning.errors import require
from uda_lightning.inference import export_onnx
from uda_lightning.inference.export import FOR_SCENES
from uda_lightning.inference.prediction import is_for_scenes
from uda_lightning.writing import refuse_to_replace


def export(options: Namespace) -> int:
    require(options.output.suffix.lower() == ".onnx", "--output must end in .onnx.")
    require(options.output.resolve() != options.ckpt_path.resolve(), "--output is the checkpoint itself.")
    refuse_to_replace([] if options.overwrite else [options.output])
    for exporter in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(exporter).setLevel(logging.ERROR)
    export_onnx(model := load_model(options), options.output, overwrite=options.overwrite)
    print(f"Wrote {options.output}.", *[FOR_SCENES] * is_for_scenes(model))
    return 0
