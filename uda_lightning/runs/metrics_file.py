"""`metrics.csv`, which keeps its earlier rows when a run is resumed. Lightning's CSVLogger would delete them."""

import csv
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from lightning.pytorch.loggers import Logger
from lightning.pytorch.utilities import rank_zero_only

from uda_lightning.writing import write_csv

Row = dict[str, float]


def read_metrics(path: Path) -> list[Row]:
    if not path.exists():
        return []
    # A kill can cut the last line short, and so a line counts only with its end.
    lines = [line for line in path.read_text(encoding="utf-8").splitlines(keepends=True) if line.endswith("\n")]
    return [{name: float(value) for name, value in row.items() if name and value} for row in csv.DictReader(lines)]


class MetricsFile(Logger):
    """Rows already in the file are kept up to `last_kept_epoch`. A resumed run repeats the later ones."""

    def __init__(self, folder: Path, last_kept_epoch: int = -1) -> None:
        super().__init__()
        self.folder, self.path = folder, folder / "metrics.csv"
        self.rows = [row for row in read_metrics(self.path) if row.get("epoch", 0) <= last_kept_epoch]
        self._written_columns: list[str] = []

    @property
    def name(self) -> str:
        return ""

    @property
    def version(self) -> str:
        return ""

    @property
    def log_dir(self) -> str:
        return str(self.folder)

    def log_hyperparams(self, *args: Any, **kwargs: Any) -> None:
        """They are in config.yaml."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, float], step: int | None = None) -> None:
        self.rows.append({"step": step or 0, **{name: float(value) for name, value in metrics.items()}})
        if self.rows[-1].keys() <= set(self._written_columns):
            with self.path.open("a", encoding="utf-8", newline="") as file:
                csv.writer(file).writerow(self._cells(self.rows[-1]))
        else:
            names = {name for row in self.rows for name in row} - {"epoch", "step"}
            self._written_columns = ["epoch", "step", *sorted(names)]
            write_csv(self.path, self._written_columns, map(self._cells, self.rows))

    def _cells(self, row: Row) -> list[object]:
        values = (row.get(name) for name in self._written_columns)
        return [None if value is None else int(value) if value % 1 == 0 else float(f"{value:.7g}") for value in values]
