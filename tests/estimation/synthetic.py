"""Features as a pretrained backbone gives them: a cluster for each class, which a shift of domain moves and blurs."""

import torch

WIDTH = 64


class Domains:
    def __init__(self, classes=12, seed=0, shift=1.0):
        self.random = torch.Generator().manual_seed(seed)
        self.centres = self.noise(classes) + 1
        self.moved = self.centres + shift * (self.noise(classes) + self.noise(1))

    def noise(self, count):
        return torch.randn(count, WIDTH, generator=self.random)

    def sample(self, centres, sizes):
        labels = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
        return centres[labels] + 0.8 * self.noise(len(labels)), labels

    def source(self, classes=None, size=30):
        return self.sample(self.centres, [size] * (classes or len(self.centres)))

    def target(self, sizes=None):
        return self.sample(self.moved, sizes or [30] * len(self.centres))
