"""What the library costs beyond its networks: in a whole PTSFA run, and in an IDAL step."""

import sys
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

import lightning as L
import torch
from measuring import in_turn

from uda_lightning import IDAL
from uda_lightning.callbacks import IntermediateDomains
from uda_lightning.cli import main as command_line
from uda_lightning.data import PairedBatch, SourceBatch, TargetBatch
from uda_lightning.networks import Network

spent: Counter[str] = Counter()


def clock(owner: type, method: str, account: str) -> None:
    """Add the time spent in a method to an account."""
    original: Callable[..., Any] = getattr(owner, method)

    def timed(*args: Any, **kwargs: Any) -> Any:
        start = time.perf_counter()
        result = original(*args, **kwargs)
        if not spent["fit"]:  # the test and the predictions come after it
            spent[account] += time.perf_counter() - start
        return result

    setattr(owner, method, timed)


def whole_run() -> None:
    """The paper's network, batch and stage length on a small data set, with logging, validation and checkpoints."""
    clock(L.Trainer, "fit", "fit")
    clock(Network, "forward", "network")
    clock(torch.Tensor, "backward", "network")
    clock(IntermediateDomains, "build", "stages")
    arguments = ["fit", "--config=demo.yaml", "--data.num_points=1024", "--data.batch_size=8", "--report=false"]
    arguments += ["--model.backbone_options.widths=[64,64,128,256]", "--model.backbone_options.pooled_width=1024"]
    arguments += ["--data.shapes_per_class=12", "--trainer.max_epochs=11", "--trainer.accelerator=cpu"]
    methods = {
        "warm-up": ["--config=method/source_only.yaml", "--trainer.max_epochs=1"],  # caches the data and the kernels
        "SourceOnly": ["--config=method/source_only.yaml"],
        "PTSFA": ["--config=method/ptsfa.yaml", "--model.stage_epochs=5"],
    }
    accounts = {}
    for name, method in methods.items():
        spent.clear()
        with tempfile.TemporaryDirectory() as folder:
            command_line([*arguments, *method, f"--trainer.default_root_dir={folder}"])
        accounts[name] = spent.copy()
    ptsfa = accounts["PTSFA"]
    print(f"PTSFA's fit takes {ptsfa['fit']:.1f} s, {ptsfa['fit'] / accounts['SourceOnly']['fit']:.2f} x SourceOnly's")
    print(f"  network {ptsfa['network'] / ptsfa['fit']:.1%}, stage construction {ptsfa['stages'] / ptsfa['fit']:.2%}")


def idal_step() -> None:
    """ResNet-50 with the pyramid on 16 + 16 images of 224 pixels. The step includes the optimiser's update."""
    model = IDAL(num_classes=31, backbone="resnet50", backbone_options={"pretrained": False}, bottleneck_dim=256)
    optimizer, images, rows = model.configure_optimizers(), torch.randn(2, 16, 3, 224, 224), torch.arange(16)
    batch = PairedBatch(SourceBatch(images[0], rows, rows), TargetBatch(images[1], rows))

    direction = torch.randn(16, model.backbone_width)

    def step() -> None:
        model.zero_grad()
        model.training_step(batch, 0)["loss"].backward()
        optimizer.step()

    def extractor() -> None:
        model.zero_grad()
        sum((model.backbone(domain) * direction).mean() for domain in images).backward()

    times = in_turn({"step": step, "extractor": extractor}, repeats=3)
    print(f"IDAL's step takes {times['step']:.2f} s, {times['step'] / times['extractor']:.3f} x its extractor's passes")


if __name__ == "__main__":
    for part in (whole_run, idal_step):
        if part.__name__ in sys.argv or len(sys.argv) == 1:
            part()
