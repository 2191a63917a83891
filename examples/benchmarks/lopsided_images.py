"""Writes two targets of Amazon's images: half desk chairs with three classes absent, and the first five classes."""

import random
import shutil
from pathlib import Path

amazon = Path("data/office31/amazon/images")
images = sorted(amazon.glob("*/*.jpg"))
chairs = [path for path in images if path.parent.name == "desk_chair"]
others = [path for path in images if path.parent.name not in ("desk_chair", "bike", "mug", "stapler")]
five = sorted({path.parent for path in images})[:5]
targets = {
    Path("data/office31_lopsided"): chairs + random.Random(0).sample(others, len(chairs)),
    Path("data/office31_five"): [path for path in images if path.parent in five],
}
for target, paths in targets.items():
    for path in paths:
        (target / path.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target / path.relative_to(amazon))
