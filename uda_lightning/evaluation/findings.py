"""What can be said of a run in plain words, from its results. The terminal and the report both say it."""

from collections.abc import Iterator, Mapping
from typing import Any

from uda_lightning.errors import some_of

_SPLITS = {"train": "training", "val": "validation"}
_COMMONEST_SHOWN = 4


def is_segmentation(results: Mapping[str, Any]) -> bool:
    return "target_class_shares" not in results


def copy_warnings(copies: Mapping[str, Mapping[str, int]] | None) -> Iterator[str]:
    for domain, splits in (copies or {}).items():
        for split, count in splits.items():
            if count:
                are = "is a copy of one" if count == 1 else "are copies of ones"
                yield (
                    f"Warning: {count:,} of the {domain}'s {_SPLITS.get(split, split)} samples {are} in the "
                    "source's training split, so scores on them are too high."
                )


def scenes(results: Mapping[str, Any]) -> Iterator[str]:
    if "voxel_size" not in results:
        return
    ious = {key.removeprefix("target_iou_"): iou for key, iou in results.items() if key.startswith("target_iou_")}
    if ious:
        yield f"Target IoU: {', '.join(f'{name} {iou:.1%}' for name, iou in ious.items())}."
    inputs = " and ".join(results["attributes"]) or "no attributes"
    yield f"The scenes were thinned to voxels of {results['voxel_size']:g} in the files' units, with {inputs}."
    if results.get("source_alone"):
        yield "The domains are sampled alike, so the model was trained on the source alone."
    for domain, counts in results["ignored_points"].items():
        if counts:
            ids = f"id{'s' * (len(counts) > 1)} {some_of(counts, 12)}"
            yield f"The {domain} has {sum(counts.values()):,} points that are in no class, with the {ids}."


def given_labels(results: Mapping[str, Any]) -> Iterator[str]:
    if count := results["target_labels_used"]:
        yield f"Target labels given for training: {count:,}. They are in no score."
    if results["added_classes"]:
        yield f"Classes that only those labels name: {some_of(results['added_classes'], 12)}."


def changes(results: Mapping[str, Any]) -> Iterator[str]:
    if (baseline := results.get("baseline")) is None:
        return
    things = "points' labels" if is_segmentation(results) else "answers"
    said = f"{baseline['changed_share']:.1%} of the target's {things} differ from those of {baseline['name']}"
    commonest = baseline["commonest_changes"][:1]
    yield said + "".join(f", most often {change['to']} in place of {change['from']}" for change in commonest) + "."
    if "accuracy" in baseline:
        yield (
            f"On the same {baseline['samples']:,} samples, accuracy was {baseline['accuracy']:.1%} with that model, "
            f"and is {baseline['final_accuracy']:.1%} now."
        )


def classes(results: Mapping[str, Any]) -> Iterator[str]:
    if shares := results.get("target_class_shares"):
        commonest = sorted(shares, key=shares.get, reverse=True)[:_COMMONEST_SHOWN]
        named = ", ".join(f"{name} {shares[name]:.0%}" for name in commonest)
        yield f"The target's commonest classes seem to be {named}. That is an estimate, made without its labels."
    yield from never_predicted(results)


def never_predicted(results: Mapping[str, Any]) -> Iterator[str]:
    if names := results["never_predicted"]:
        yield f"Never predicted: {some_of(names, 12)}. Either the target has none, or the model misses them."


def next_steps(results: Mapping[str, Any]) -> Iterator[str]:
    if "target_accuracy" not in results:
        yield "The target has no labels, so its accuracy is unknown. The source's accuracy does not tell it."
    unadapted = "To see whether adapting helped, fit again with --config method/source_only.yaml added, and "
    is_adapted = results["method"] != "SourceOnly" and not results.get("source_alone")
    if is_segmentation(results):
        test = "a few labelled clouds with `uda-lightning test --data.target`."
        yield f"{unadapted}give each checkpoint {test}" if is_adapted else f"To score the checkpoint, give it {test}"
        return
    if is_adapted:
        yield unadapted + "give both checkpoints to `uda-lightning compare`."
    yield "To do better, label the files that `uda-lightning suggest` chooses, and give them as --data.target_labels."
