"""A recipe's data settings, applied to Datasets in place of folders."""

from typing import Any

from uda_lightning.data.paired import PairedDataModule


def for_datasets(kind: type, arguments: dict[str, Any]) -> tuple[type[PairedDataModule], dict[str, Any]]:
    return PairedDataModule, {}
