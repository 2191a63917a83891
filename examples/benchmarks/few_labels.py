"""What a few target labels add to a finished run. The data set's own labels stand in for the person who would label.

python examples/benchmarks/few_labels.py runs/<run>/checkpoints/last.ckpt data/kinect/train_0.h5 --count 50
"""

import argparse
import tempfile
from pathlib import Path

import h5py
import numpy as np

from uda_lightning import adapt, predict, suggest
from uda_lightning.inference import Prediction
from uda_lightning.inference.loading import read_checkpoint


def true_class(sample: Prediction) -> str:
    assert sample.path is not None
    if sample.index is None:
        return sample.path.parent.name
    with h5py.File(sample.path) as file:
        return sample.path.with_name("shape_names.txt").read_text().split()[file["label"][sample.index].item()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkpoint")
    parser.add_argument("candidates", help="the target's training samples")
    parser.add_argument("--count", type=int, default=50)
    parser.add_argument("--choice", nargs="+", choices=("suggested", "random"), default=("suggested", "random"))
    options = parser.parse_args()
    for choice in options.choice:
        if choice == "suggested":
            chosen = list(suggest(options.checkpoint, options.candidates, options.count, quiet=True))
        else:
            seed = read_checkpoint(options.checkpoint)["uda_lightning"]["settings"]["seed_everything"]
            everything = predict(options.checkpoint, options.candidates, quiet=True)
            chosen = [
                everything[row] for row in np.random.default_rng(seed).permutation(len(everything))[: options.count]
            ]
        with tempfile.TemporaryDirectory() as folder:
            rows = [f"{one.path},{'' if one.index is None else one.index},{true_class(one)}" for one in chosen]
            Path(folder, "labels.csv").write_text("\n".join(["path,index,class", *rows]))
            result = adapt(start_from=options.checkpoint, target_labels=Path(folder, "labels.csv"), quiet=True)
        answers = {(one.path.resolve(), one.index): one.class_name for one in result.predictions if one.path}
        learnt = np.mean([answers[one.path.resolve(), one.index] == true_class(one) for one in chosen if one.path])
        scores = result.scores
        print(
            f"{choice}: accuracy {scores['baseline']['accuracy']:.1%} -> {scores['target_accuracy']:.1%}, "
            f"balanced {scores['target_balanced_accuracy']:.1%}, given labels right {learnt:.0%} ({result.folder})"
        )


if __name__ == "__main__":
    main()
