"""Our DGCNN against the textbook one and PyTorch Geometric's, at the PTSFA paper's size.

Run it on an idle machine. The third network is included if torch_geometric is installed.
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

from uda_lightning.networks import DGCNN


class GeometricDGCNN(nn.Module):
    """PyTorch Geometric's EdgeConv on dense top-k edges."""

    def __init__(self, widths: tuple[int, ...] = (64, 64, 128, 256), k: int = 20) -> None:
        from torch_geometric.nn import EdgeConv

        def block(before: int, after: int) -> nn.Module:
            return nn.Sequential(nn.Linear(before, after, bias=False), nn.BatchNorm1d(after), nn.LeakyReLU(0.2))

        super().__init__()
        self.k = k
        self.layers = nn.ModuleList(EdgeConv(block(2 * a, b), aggr="max") for a, b in pairwise((3, *widths)))
        self.last = block(sum(widths), 1024)

    def forward(self, points: Tensor) -> Tensor:
        clouds, size, _ = points.shape
        rows, levels = torch.arange(clouds * size, device=points.device), [points.flatten(0, 1)]
        for layer in self.layers:
            neighbours = dense_neighbours(levels[-1].view(clouds, size, -1), self.k) + rows[::size, None, None]
            levels.append(layer(levels[-1], torch.stack([neighbours.flatten(), rows.repeat_interleave(self.k)])))
        return self.last(torch.cat(levels[1:], dim=1)).view(clouds, size, -1).amax(1)


NETWORKS = {"ours": DGCNN, "textbook": TextbookDGCNN, "PyTorch Geometric": GeometricDGCNN}


class Products(TorchDispatchMode):
    """Records the matrix products of some work, to run them again by themselves."""

    NAMES = ("mm", "bmm", "addmm", "mv", "_linear_pointwise", "convolution_backward")

    def __init__(self, work: Callable[[], object]) -> None:
        super().__init__()
        self.calls: list[Callable[[], object]] = []
        with self:
            work()

    def __torch_dispatch__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if function.__name__.partition(".")[0] in self.NAMES:
            self.calls.append(partial(function, *args, **(kwargs or {})))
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
    network = NETWORKS[name]().to(device)
    training_step(network, torch.randn(2, 2, 64, 3, device=device))  # loads the kernels
    return extra_megabytes(partial(training_step, network, torch.randn(2, batch_size, size, 3, device=device)), device)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu", choices=["cpu", "cuda"])
    parser.add_argument("--precision", default="float32", choices=["float32", "bfloat16", "float16"])
    parser.add_argument("--repeats", type=int, default=4)
    options = parser.parse_args()
    names = [name for name in NETWORKS if name != "PyTorch Geometric" or find_spec("torch_geometric")]
    networks = {name: NETWORKS[name]().to(options.device) for name in names}
    clouds = torch.randn(2, 8, 1024, 3, device=options.device)

    print(f"{options.device}, {options.precision}, {torch.get_num_threads()} threads, median of {options.repeats}")
    for title, work in (("Training step, 8 + 8 clouds", training_step), ("Inference, 8 clouds", inference)):
        works = {name: partial(work, net, clouds, getattr(torch, options.precision)) for name, net in networks.items()}
        times = in_turn({**works, "our products alone": Products(works["ours"])}, options.repeats)
        print(title)
        for name, time in times.items():
            print(f"  {name:20} {time:7.3f} s  {time / times['ours']:5.2f} x ours")
    print("Extra memory of a training step in float32")
    memory = {name: in_fresh_process(step_memory, name, options.device) for name in names}
    for name, megabytes in memory.items():
        print(f"  {name:20} {megabytes:7.0f} MB {megabytes / memory['ours']:5.2f} x ours")
    print("Ours on larger clouds, 1 + 1 a step")
    for size in (2560, 5120, 10_240):
        print(f"  {size:6} points {in_fresh_process(step_memory, 'ours', options.device, 1, size):7.0f} MB")


if __name__ == "__main__":
    main()
