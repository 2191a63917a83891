"""Our DGCNN against the textbook one and PyTorch Geometric's, at the PTSFA paper's size.

Run it on an idle machine. PyTorch Geometric is included if it is installed, and the compiled textbook on a GPU.
"""

import argparse
from collections.abc import Callable
from functools import partial
from importlib.util import find_spec
from itertools import pairwise
from typing import Any

import torch
from measuring import extra_megabytes, in_fresh_process, in_turn
from textbook import TextbookDGCNN, dense_neighbours
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode

from uda_lightning.cli.allocator import keep_freed_memory
from uda_lightning.networks import DGCNN


class GeometricDGCNN(nn.Module):
    """PyTorch Geometric's EdgeConv on dense top-k edges."""

    def __init__(self, widths: tuple[int, ...] = (64, 64, 128, 256), pooled_width: int = 1024, k: int = 20) -> None:
        from torch_geometric.nn import EdgeConv

        def block(before: int, after: int) -> nn.Module:
            return nn.Sequential(nn.Linear(before, after, bias=False), nn.BatchNorm1d(after), nn.LeakyReLU(0.2))

        super().__init__()
        self.k = k
        self.layers = nn.ModuleList(EdgeConv(block(2 * a, b), aggr="max") for a, b in pairwise((3, *widths)))
        self.last = block(sum(widths), pooled_width)

    def forward(self, points: Tensor) -> Tensor:
        clouds, size, _ = points.shape
        rows, levels = torch.arange(clouds * size, device=points.device), [points.flatten(0, 1)]
        for layer in self.layers:
            neighbours = dense_neighbours(levels[-1].view(clouds, size, -1), self.k) + rows[::size, None, None]
            levels.append(layer(levels[-1], torch.stack([neighbours.flatten(), rows.repeat_interleave(self.k)])))
        return self.last(torch.cat(levels[1:], dim=1)).view(clouds, size, -1).amax(1)


NETWORKS: dict[str, Callable[..., Any]] = {
    "ours": DGCNN,
    "textbook": TextbookDGCNN,
    "textbook, compiled": lambda **sizes: torch.compile(TextbookDGCNN(**sizes), dynamic=False),
    "PyTorch Geometric": GeometricDGCNN,
}
SMALL = {"widths": (32, 32, 64, 64), "pooled_width": 256}  # that of segmentation_cpu.yaml


class Products(TorchDispatchMode):
    """Records the matrix products of some work on the CPU, to run them again by themselves."""

    NAMES = ("mm", "bmm", "addmm", "mv", "_linear_pointwise", "convolution_backward")

    def __init__(self, work: Callable[[], object]) -> None:
        super().__init__()
        self.calls: list[Callable[[], object]] = []
        with self:
            work()

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function.__name__.partition(".")[0] in self.NAMES:
            self.calls.append(partial(function, *args, **(kwargs or {})))
        if function.namespace == "uda_lightning":  # look inside our own operators
            with self:
                return function.redispatch(torch.DispatchKeySet(torch.DispatchKey.CPU), *args, **(kwargs or {}))
        return function(*args, **(kwargs or {}))

    @torch.no_grad()
    def __call__(self) -> None:
        for call in self.calls:
            call()


def training_step(network: nn.Module, clouds: Tensor, precision: torch.dtype = torch.float32) -> None:
    """A pass for each of two domains, then one backward pass."""
    network.train().zero_grad()
    with torch.autocast(clouds.device.type, precision, enabled=precision != torch.float32):
        loss = sum(network(domain).float().square().mean() for domain in clouds)
    loss.backward()


@torch.no_grad()
def inference(network: nn.Module, clouds: Tensor, precision: torch.dtype = torch.float32) -> None:
    with torch.autocast(clouds.device.type, precision, enabled=precision != torch.float32):
        network.eval()(clouds[0])


def step_memory(name: str, device: str, batch_size: int = 8, size: int = 1024) -> float:
    network, clouds = NETWORKS[name]().to(device), torch.randn(2, batch_size, size, 3, device=device)
    if device == "cpu":
        training_step(network, torch.randn(2, 2, 64, 3))  # loads the kernels
    return extra_megabytes(partial(training_step, network, clouds), device)


def show(title: str, figures: dict[str, float], unit: str) -> None:
    print(title)
    for name, figure in figures.items():
        print(f"  {name:20} {figure:9.2f} {unit} {figure / figures['ours']:6.2f} x ours", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--precision", default="float32", choices=["float32", "bfloat16", "float16"])
    parser.add_argument("--batch_size", type=int, nargs="+", default=[8], help="clouds of each domain")
    parser.add_argument("--small", action="store_true", help="a quarter of the widths, on 512 points")
    parser.add_argument("--only", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    parser.add_argument("--repeats", type=int, default=4)
    options = parser.parse_args()
    keep_freed_memory()  # as the command line does, here for every network
    device, precision, on_gpu = options.device, getattr(torch, options.precision), options.device == "cuda"
    absent = {"PyTorch Geometric": not find_spec("torch_geometric"), "textbook, compiled": not on_gpu}
    names = [name for name in options.only if not absent.get(name)]
    sizes, points = (SMALL, 512) if options.small else ({}, 1024)
    calls = 10 if on_gpu else 1  # in a row, so that Python can run ahead of the GPU as it does in training
    machine = torch.cuda.get_device_name() if on_gpu else f"{torch.get_num_threads()} threads"
    print(f"{machine}, {options.precision}, median of {options.repeats}")

    for batch in options.batch_size:
        networks = {name: NETWORKS[name](**sizes).to(device) for name in names}
        clouds = torch.randn(2, batch, points, 3, device=device)
        for title, work in ((f"Training step, {batch} + {batch}", training_step), (f"Inference, {batch}", inference)):
            works = {name: partial(work, network, clouds, precision) for name, network in networks.items()}
            if work is inference:
                works.pop("textbook, compiled", None)
            if not on_gpu:
                works["our products alone"] = Products(works["ours"])
            times = in_turn(works, options.repeats, calls)
            show(f"{title} clouds", {name: 1000 * time for name, time in times.items()}, "ms")
        if precision == torch.float32 and not options.small:
            measure = step_memory if on_gpu else partial(in_fresh_process, step_memory)
            show("A step's extra memory", {name: measure(name, device, batch) for name in names}, "MB")


if __name__ == "__main__":
    main()
