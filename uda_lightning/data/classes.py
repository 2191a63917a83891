"""Matches the classes of two domains. The class set comes from the source alone, so target labels cannot shape it."""

import warnings
from collections.abc import Iterable

from uda_lightning.data.batches import Domain
from uda_lightning.data.catalog import Catalog
from uda_lightning.errors import DataError, some_of


def _folded(name: str) -> str:
    return name.strip().casefold()


def _refuse_lost_classes(catalog: Catalog) -> None:
    if catalog.lost_classes:
        folder, files = next(iter(catalog.lost_classes.items()))
        raise DataError(
            f"Every file was skipped in {some_of(catalog.lost_classes)}, so a class would be missing: nothing among "
            f"{some_of((file.relative_to(folder) for file in files), 3)} is a sample in a format that is read. "
            "Convert the files, or move the folder away if it is not a class."
        )


def _refuse_lookalikes(names: list[str]) -> None:
    first_spellings: dict[str, str] = {}
    for name in names:
        if (first := first_spellings.setdefault(_folded(name), name)) != name:
            raise DataError(
                f"The source has the classes '{first}' and '{name}', which differ only in case or blanks. "
                "Merge them, or list every class in class_names if they really are two."
            )


def source_classes(source: Catalog) -> list[str]:
    """In the order of the source's own numbering if it has one, and alphabetical otherwise."""
    _refuse_lost_classes(source)
    unlabelled = [sample for sample in source.samples if sample.label is None]
    if unlabelled:
        raise DataError(
            f"The source needs a class for every sample, but these have none: {some_of(unlabelled, 3)}. "
            "Put each file in a folder named after its class."
        )
    labels = {sample.label for sample in source.samples}
    numbers = sorted(label for label in labels if isinstance(label, int))
    if numbers and len(numbers) < len(labels):
        raise DataError("The source mixes named classes with numbered ones. Give class_names to name the numbers.")
    numbered = [name for _, name in sorted(source.numbering.items()) if name in labels]
    names = [str(number) for number in numbers] or numbered + sorted(map(str, labels - set(numbered)))
    _refuse_lookalikes(names)
    if len(names) < 2:
        raise DataError(f"The source has only one class, {names[0]}. Put each class in a folder of its own.")
    return names


def label_indices(
    catalog: Catalog, domain: Domain, names: list[str], numbering: dict[int, str], allows_unknown: bool = False
) -> list[int | None]:
    """Each sample's place in `names`, or None if it has no label. A class that `names` lacks comes after them all.

    Args:
        catalog: The domain's samples.
        domain: Which domain that is.
        names: The model's classes.
        numbering: Names for labels that are only numbers.
        allows_unknown: Whether a target may have classes of its own.
    """
    _refuse_lost_classes(catalog)
    labels = [
        numbering.get(sample.label, str(sample.label)) if isinstance(sample.label, int) else sample.label
        for sample in catalog.samples
    ]
    unknown = sorted({label for label in labels if label is not None} - set(names))
    respelt = set(map(_folded, unknown)) & set(map(_folded, names))
    are_new = bool(unknown and not respelt and domain is Domain.TARGET and set(names) & set(labels))
    if are_new and catalog.from_lists and not allows_unknown:
        # Published lists do this: DomainNet's painting has no t-shirt. No model could get those samples right.
        warnings.warn(f"The source has no {some_of(unknown)}, so those target samples count as wrong.", stacklevel=2)
    elif unknown and not (are_new and allows_unknown):
        advice = "Name the classes alike in both domains"
        if any(isinstance(sample.label, int) for sample in catalog.samples):
            advice = "Give class_names in label order to say what the numbers mean"
        if domain is Domain.TARGET:
            advice += ", or set target_labelled to false if these are not classes"
        if are_new:
            advice += ". If they are new classes, set unknown_classes to true"
        raise DataError(
            f"The {domain} has classes that are not among {some_of(names, 12)}: {some_of(unknown)}. {advice}."
        )
    places = {name: place for place, name in enumerate([*names, *unknown])}
    return [None if label is None else places[label] for label in labels]


def are_ids(names: Iterable[str]) -> bool:
    """Whether these class names are all whole numbers."""
    return all(name.lstrip("-").isdigit() for name in names)
