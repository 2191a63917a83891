"""Writes data/office31_lopsided: Amazon's images, with half of them desk chairs and three classes absent."""

import random
import shutil
from pathlib import Path

amazon, lopsided = Path("data/office31/amazon/images"), Path("data/office31_lopsided")
images = sorted(amazon.glob("*/*.jpg"))
chairs = [path for path in images if path.parent.name == "desk_chair"]
others = [path for path in images if path.parent.name not in ("desk_chair", "bike", "mug", "stapler")]
for path in chairs + random.Random(0).sample(others, len(chairs)):
    (lopsided / path.parent.name).mkdir(parents=True, exist_ok=True)
    shutil.copyfile(path, lopsided / path.relative_to(amazon))
