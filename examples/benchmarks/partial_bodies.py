"""Writes data/bodies_cut and data/bodies_handless: FAUST's training bodies, each with a piece missing."""

from pathlib import Path

import numpy as np

random = np.random.default_rng(0)
HAND = 2
for path in sorted(Path("data/bodies/faust/train").glob("*.npy")):
    body = np.load(path)
    depth = body[:, :3] @ random.normal(size=3)
    for name, kept in (("cut", depth > np.quantile(depth, 0.3)), ("handless", body[:, 3] != HAND)):
        folder = Path(f"data/bodies_{name}")
        folder.mkdir(exist_ok=True)
        np.save(folder / path.name, body[kept])
