"""The `export` command."""

import logging
from pathlib import Path

from uda_lightning.cli.checkpoint_options import checkpoint_parser, load_model
from uda_lightning.errors import require
from uda_lightning.inference import export_onnx


def export(arguments: list[str]) -> int:
    parser = checkpoint_parser(
        "export", "Write the network as ONNX, with class names and preprocessing in its metadata."
    )
    parser.add_argument("--output", type=Path, default=Path("model.onnx"))
    options = parser.parse_args(arguments)
    require(options.output.suffix.lower() == ".onnx", "--output must end in .onnx.")
    for exporter in ("torch.onnx", "onnxscript", "onnx_ir"):
        logging.getLogger(exporter).setLevel(logging.ERROR)
    export_onnx(load_model(options), options.output)
    print(f"Wrote {options.output}.")
    return 0
