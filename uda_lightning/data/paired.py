"""The DataModule that pairs a labelled source with an unlabelled target."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal, get_args

import lightning as L
import torch
from torch.utils.data import DataLoader, Dataset, Subset

from uda_lightning.data.batches import UNKNOWN, Domain, Modality
from uda_lightning.data.label_tables import LabelRow, one_label_each, read_label_rows
from uda_lightning.data.needs import InputNeeds, needs_of
from uda_lightning.data.own_datasets import classes_of, renumbered, require_dataset
from uda_lightning.data.pairing import (
    DomainSamples,
    PairedSamples,
    PairSampler,
    Unscored,
    collate,
    random_rows,
    size_of,
    spread_samples,
)
from uda_lightning.data.stand_ins import FeatureSummary, StandIns
from uda_lightning.data.workers import forks_loader_workers
from uda_lightning.errors import DataError, require
from uda_lightning.terminal import quietly

EpochEnd = Literal["source", "shorter", "longer"]
MONITORED_SAMPLES = 1000
_MOST_PASSES = 8
FOR_CLASSIFICATION = "target_labels is for classification. Add labelled clouds to the source instead."


@dataclass(frozen=True)
class Splits:
    """One domain's data sets. Items are `(input, label)`; a target's may be bare inputs.

    Args:
        train: What training draws from.
        val: Scored after each epoch. A target without it is watched on up to 1,000 training samples.
        test: Scored by `Trainer.test`. It defaults to `val` for the source, and to all of `train` for the target.
        pool: `train` without augmentation, in the same order, for pool inference. It defaults to `train`.
    """

    train: Dataset
    val: Dataset | None = None
    test: Dataset | None = None
    pool: Dataset | None = None

    @property
    def unaugmented(self) -> Dataset:
        return self.train if self.pool is None else self.pool


class PairedDataModule(L.LightningDataModule):
    """Gives training batches of as many source as target samples. No training or pool batch has a target label.

    Args:
        source: The labelled domain: a torch Dataset, or `Splits` of them.
        target: The domain to adapt to. Labels, if it has any, are used only to score.
        batch_size: Samples of each domain in a step, on each process. A smaller domain is repeated to fill it.
        class_names: The classes in label order.
        epoch_ends_with: The domain whose size sets the length of an epoch. The other one goes on where it stopped.
        steps_per_epoch: A fixed epoch length instead.
        eval_batch_size: The batch size of evaluation and pool passes; `batch_size` by default.
        num_workers: Loader processes. Results do not depend on their number.
        validate_on_test: Score the target's test split after each epoch, as papers that report a best epoch do.
        oracle: Train on the target's labels in place of the source, to learn what labelling would give.
        seed: Sets the order and the augmentation. By default it is torch's seed when a fit starts.
        modality: What the samples of your own Datasets are. Only `points` are augmented as clouds in self-training.
        unknown_classes: The target may hold classes that the source lacks. They are found without labels, kept out of
            adaptation, and predicted as `unknown`.
        target_labels: A CSV with the classes of a few target samples, to train on. They may name new classes, and are
            never scored. Files are named by `path` and `index`, and a Dataset's items by `index` alone.
        min_steps_per_epoch: A small source is passed through up to eight times an epoch, to reach this many steps.
    """

    modality: Modality | None = None
    rotate: bool | None = None  # whether training clouds are rotated, where that is known
    num_attributes = 0  # the values that follow a point's coordinates
    pool_limit: int | None = None  # the most samples of the source that a pool holds

    def __init__(
        self,
        source: Dataset | Splits | None,
        target: Dataset | Splits | None,
        batch_size: int = 8,
        class_names: list[str] | None = None,
        epoch_ends_with: EpochEnd = "source",
        steps_per_epoch: int | None = None,
        eval_batch_size: int | None = None,
        num_workers: int = 0,
        validate_on_test: bool = False,
        oracle: bool = False,
        seed: int | None = None,
        modality: Modality | None = None,
        unknown_classes: bool = False,
        target_labels: str | None = None,
        min_steps_per_epoch: int = 1,
    ) -> None:
        super().__init__()
        require(modality in (None, *get_args(Modality)), f"modality must be one of {get_args(Modality)}.")
        require(batch_size >= 2, "batch_size must be at least 2: normalisation and most losses compare samples.")
        require(steps_per_epoch is None or steps_per_epoch >= 1, "steps_per_epoch must be at least 1.")
        require(epoch_ends_with in get_args(EpochEnd), f"epoch_ends_with must be one of {get_args(EpochEnd)}.")
        require(len(set(class_names or ())) == len(class_names or ()), "class_names has a name twice.")
        self._given = {
            domain: given if isinstance(given, Splits) else Splits(given)
            for domain, given in zip(Domain, (source, target), strict=True)
            if given is not None
        }
        self._splits: dict[Domain, Splits] = {}
        self.batch_size, self.eval_batch_size = batch_size, eval_batch_size or batch_size
        self.given_class_names = class_names
        self.epoch_ends_with, self.steps_per_epoch, self.num_workers = epoch_ends_with, steps_per_epoch, num_workers
        self.validate_on_test, self.oracle, self.seed = validate_on_test, oracle, seed
        self.modality, self.needs = modality or self.modality, InputNeeds()
        self.unknown_classes, self.min_steps_per_epoch = unknown_classes, min_steps_per_epoch
        require(not (oracle and target_labels), "The oracle has all of the target's labels: drop target_labels.")
        self.target_labels = None if target_labels is None else Path(target_labels).expanduser()
        self.inherited: dict[str, Any] = {}  # a checkpoint's summary, of its source and of the labels it was given
        self._stand_ins: StandIns | None = None
        self.run_seed = seed  # the seed of the current fit, which a checkpoint restores
        self.resumed_target: Literal["same", "changed", "unknown"] = "same"  # against the checkpoint's
        self._pool_loaders: dict[tuple, DataLoader] = {}

    @property
    def has_source(self) -> bool:
        """A target can be scored and predicted without one, and a checkpoint can be adapted to it."""
        return Domain.SOURCE in self._given

    @property
    def knows_source(self) -> bool:
        """Whether there is a source, or a summary to draw stand-ins from."""
        return self.has_source or "features" in self.inherited

    @property
    def keeps_pose(self) -> bool:
        """Whether a cloud's heading, place or size is meant to tell its class."""
        is_scaled = (self.preprocessing or {}).get("normalize", "unit_ball") == "unit_ball"
        return self.rotate is False or not is_scaled or self.modality == "scenes"

    @property
    def device(self) -> torch.device:
        return torch.device("cpu") if self.trainer is None else self.trainer.strategy.root_device

    @property
    def domains(self) -> list[Domain]:
        return list(Domain) if self.has_source else [Domain.TARGET]

    @property
    def _source_classes(self) -> list[str] | None:
        return classes_of(self._given[Domain.SOURCE].train) if Domain.SOURCE in self._given else None

    @property
    def source_class_names(self) -> list[str] | None:
        """Those that were given, or else those that the source lists."""
        return self.given_class_names or self._source_classes

    @property
    def class_names(self) -> list[str] | None:
        """The source's, followed by those that only given target labels name."""
        names = self.source_class_names
        return None if names is None else list(dict.fromkeys([*names, *self.added_classes]))

    @property
    def added_classes(self) -> list[str]:
        known = self.source_class_names
        named = sorted({row.label for row in self._label_rows.values()} - set(known or ())) if known else []
        return list(dict.fromkeys([*self.inherited.get("added_classes", ()), *named]))

    def read_label_table(self, table: Path, class_names: list[str]) -> dict[int, LabelRow]:
        """Its rows by the number of the sample that each names."""
        rows, size = read_label_rows(table, class_names), size_of(self._given[Domain.TARGET].train)
        if stray := [row for row in rows if row.row is None or row.row >= size]:
            raise DataError(f"{stray[0].place} needs the index of one of the target's {size:,} training items.")
        return one_label_each((row.row, row) for row in rows)

    @cached_property
    def _label_rows(self) -> dict[int, LabelRow]:
        if self.target_labels is None:
            return {}
        names = [*(self.source_class_names or ()), *self.inherited.get("added_classes", ())]
        rows = self.read_label_table(self.target_labels, names)
        # Such a sample has no class to be trained towards.
        return {number: row for number, row in rows.items() if not (self.unknown_classes and row.label == UNKNOWN)}

    def given_labels(self) -> dict[int, int]:
        """The classes that `target_labels` gives, by their samples' places in the target's training split."""
        rows = self._label_rows
        require(not (rows and self.per_point), FOR_CLASSIFICATION)
        names = (self.class_names or [str(label) for label in range(self.num_classes)]) if rows else []
        if stray := [row for row in rows.values() if row.label not in names]:
            raise DataError(f"{stray[0].place} has the class {stray[0].label!r}. Give the data their class_names.")
        return {number: names.index(row.label) for number, row in rows.items()}

    def names_for(self, num_classes: int) -> list[str] | None:
        """The names of a model's classes, if the data know them."""
        names = self.class_names
        if names is None or (len(names) > num_classes and self._source_classes and not self.given_class_names):
            return None  # a Subset lists classes that it does not hold
        require(len(names) == num_classes, f"The data have {len(names)} classes, but num_classes is {num_classes}.")
        return names

    @cached_property
    def num_classes(self) -> int:
        """The command line passes this on to the model. Without names, it takes a pass over the source."""
        if self.class_names is not None:
            return len(self.class_names)
        samples = DomainSamples(self.splits(Domain.SOURCE).unaugmented, Domain.SOURCE)
        return 1 + max(int(samples[row].labels.max()) for row in range(len(samples)))  # type: ignore[union-attr]

    @cached_property
    def per_point(self) -> bool:
        """Whether a sample has a label for each of its points."""
        source = spread_samples(self.splits(Domain.SOURCE).unaugmented, Domain.SOURCE, 1) if self.has_source else []
        return any(sample.labels.ndim == 1 for sample in source)

    @property
    def preprocessing(self) -> dict[str, Any] | None:
        """How a target file becomes an input, as plain values for the checkpoint. None where that is the user's."""
        return None

    def build_splits(self, domain: Domain) -> Splits:
        """Subclasses that read files override this."""
        if domain not in self._given:
            raise DataError(f"No {domain} was given.")
        splits = {name: split for name, split in vars(self._given[domain]).items() if split is not None}
        for split in splits.values():
            require_dataset(split, domain)
        allows_unknown = self.unknown_classes and domain is Domain.TARGET
        names, listed = self.class_names, self._source_classes
        if names and listed and not set(listed) <= set(names):  # class_names gives the source's classes new names
            names = listed
        return Splits(**{name: renumbered(split, names, domain, allows_unknown) for name, split in splits.items()})

    def splits(self, domain: Domain) -> Splits:
        if domain is Domain.SOURCE and self._stand_ins is not None:
            return Splits(self._stand_ins)
        if domain is Domain.SOURCE and self.oracle:
            target = self.splits(Domain.TARGET)
            require(
                target.test is not None, "The oracle trains on the target's labels, so the target needs a test split."
            )
            require(
                isinstance(target.train[0], tuple | list), "The oracle needs labels on the target's training split."
            )
            require(not self.unknown_classes, "The oracle trains on the target's labels, so no class is unknown to it.")
            return replace(target, val=target.test if target.val is None else target.val)
        if domain not in self._splits:
            splits = self.build_splits(domain)
            if size_of(splits.train) == 0:
                raise DataError(f"The {domain} has no training samples.")
            if size_of(splits.unaugmented) != size_of(splits.train):
                raise DataError(f"The {domain}'s pool must hold the same samples as its training split.")
            self._splits[domain] = splits
        return self._splits[domain]

    def setup(self, stage: str) -> None:
        self.serve(needs_of(self.trainer.lightning_module if self.trainer else None))
        with quietly(self.trainer is not None and self.trainer.progress_bar_callback is None):
            self.check(training=stage == "fit")
            for domain in self.domains:
                self.splits(domain)
        self._pool_loaders.clear()
        if stage == "fit":
            self.run_seed, self.resumed_target = self._draw_seed(), "same"

    def serve(self, needs: InputNeeds) -> None:
        """Get ready for a model. A subclass whose samples depend on the model drops its splits here."""
        self.needs = needs

    @property
    def can_train(self) -> bool:
        return self.has_source or self._stand_ins is not None

    def check(self, training: bool = True) -> None:
        """Raise for any mistake in the data that can be seen before they are used."""
        require(self.can_train or not training, "Training needs a source, or a checkpoint to start from.")
        for domain in self.domains:
            samples = spread_samples(self.splits(domain).unaugmented, domain, 8)
            labels = [sample.labels for sample in samples if hasattr(sample, "labels")]
            if labels and all(label.ndim == 1 and label.min() == 0 and label.sum() == 1 for label in labels):
                raise DataError(f"The {domain}'s labels are one-hot vectors. Give each class's number: label.argmax().")

    def _draw_seed(self) -> int:
        if self.seed is not None:
            return self.seed
        return torch.initial_seed() if self.trainer is None else self.trainer.strategy.broadcast(torch.initial_seed())

    def source_summary(self) -> dict[str, Any]:
        """What a checkpoint keeps of the source and of given labels, as plain values. It never holds a sample."""
        used = max(self.inherited.get("target_labels_used", 0), len(self._label_rows))
        kept = {} if self.has_source else self.inherited
        return kept | {"added_classes": self.added_classes, "target_labels_used": used}

    def inherit(self, summary: dict[str, Any]) -> None:
        self.inherited = {name: value for name, value in summary.items() if name != "novelty"}

    def stand_in_for_source(self, class_names: list[str], summary: dict[str, Any]) -> None:
        """Take a checkpoint's word for what the source was."""
        self.inherit(summary)
        if not self.has_source:
            self.given_class_names = self.given_class_names or class_names

    def draw_stand_ins(self, width: int) -> None:
        """In place of a source that is gone, from the checkpoint's summary of its features, which are this wide."""
        features = self.inherited.get("features")
        self._stand_ins = StandIns(None if features is None else FeatureSummary(**features), width)

    def keep_inputs_of(self, preprocessing: Mapping[str, Any]) -> None:
        """Take from a checkpoint whatever its network depends on, and these data would otherwise choose anew."""

    def prepare_target_as(self, preprocessing: Mapping[str, Any]) -> None:
        """For a test, take from a checkpoint whatever training would measure on the target."""

    @cached_property
    def target_fingerprint(self) -> str:
        """Changes when the target's training samples change places. Of a user's Dataset it sees only a few."""
        dataset = self.splits(Domain.TARGET).unaugmented
        digest = hashlib.sha256(str(size_of(dataset)).encode())
        for sample in spread_samples(dataset, Domain.TARGET, 32):
            digest.update(sample.inputs.detach().cpu().float().contiguous().numpy())
        return digest.hexdigest()[:32]

    def split_sizes(self) -> dict[str, dict[str, int]]:
        return {
            domain.value: {
                name: size_of(dataset)
                for name in ("train", "val", "test")
                if (dataset := getattr(self.splits(domain), name)) is not None
            }
            for domain in self.domains
        }

    def state_dict(self) -> dict[str, Any]:
        return {"seed": self.run_seed, "target": self.target_fingerprint}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.run_seed = self.run_seed if state_dict["seed"] is None else state_dict["seed"]
        if "target" not in state_dict:  # formats 1 to 3
            self.resumed_target = "unknown"
        else:
            self.resumed_target = "same" if state_dict["target"] == self.target_fingerprint else "changed"

    def _loader(self, dataset: Dataset, batch_size: int, **options: Any) -> DataLoader:
        return DataLoader(
            dataset,
            batch_size=batch_size,
            collate_fn=collate,
            num_workers=self.num_workers,
            # A worker that is not forked takes seconds to start.
            persistent_workers=self.num_workers > 0 and not forks_loader_workers(),
            pin_memory=self.device.type == "cuda",
            generator=torch.Generator(),  # or iterating would advance the global one
            **options,
        )

    def train_dataloader(self) -> DataLoader:
        trainer = self.trainer
        seed = self._draw_seed() if self.run_seed is None else self.run_seed
        rank, world_size = (0, 1) if trainer is None else (trainer.global_rank, trainer.world_size)
        source, target = self.splits(Domain.SOURCE).train, self.splits(Domain.TARGET).train
        sizes = size_of(source), size_of(target)
        samples = {"source": sizes[0], "shorter": min(sizes), "longer": max(sizes)}[self.epoch_ends_with]
        samples = max(samples, min(_MOST_PASSES * samples, self.min_steps_per_epoch * self.batch_size))
        steps = self.steps_per_epoch or max(1, samples // (self.batch_size * world_size))
        sampler = PairSampler(sizes, steps * self.batch_size, seed, self._epoch, rank, world_size)
        pairs = PairedSamples(source, target, self.needs.extra_views, self.given_labels())
        return self._loader(pairs, self.batch_size, sampler=sampler)

    def _epoch(self) -> int:
        # Unlike `current_epoch`, this is already right when a resumed run makes its first iterator.
        return 0 if self.trainer is None else self.trainer.fit_loop.epoch_progress.current.processed  # type: ignore[attr-defined]

    def pool_dataloader(
        self, domain: Domain, indices: list[int] | None = None, dataset: Dataset | None = None
    ) -> DataLoader:
        """This process's share of a domain's unaugmented training split or of `dataset`, or of `indices` in it."""
        samples = DomainSamples(self.splits(domain).unaugmented if dataset is None else dataset, Domain(domain))
        rank, world_size = (0, 1) if self.trainer is None else (self.trainer.global_rank, self.trainer.world_size)
        order = range(len(samples)) if indices is None else indices
        key = domain, tuple(order[rank::world_size]), dataset
        if key not in self._pool_loaders:  # kept for their workers' sake
            self._pool_loaders[key] = self._loader(samples, self.eval_batch_size, sampler=key[1])
        return self._pool_loaders[key]

    def evaluation_sets(self, stage: Literal["val", "test"]) -> dict[Domain, Dataset]:
        target = self.splits(Domain.TARGET)
        if given := self.given_labels():
            target = replace(target, pool=Unscored(target.unaugmented, given))
        source = self.splits(Domain.SOURCE) if self.has_source else Splits(target.train)  # which has nothing to score
        whole_target = target.unaugmented if target.test is None else target.test
        if stage == "test":
            sets = source.val if source.test is None else source.test, whole_target
        elif self.validate_on_test:
            sets = source.test if source.val is None else source.val, whole_target
        else:
            watched = Subset(target.unaugmented, sorted(random_rows(target.train, MONITORED_SAMPLES)))
            sets = source.test if source.val is None else source.val, watched if target.val is None else target.val
        return {domain: dataset for domain, dataset in zip(Domain, sets, strict=True) if dataset is not None}

    def _evaluation_loaders(self, stage: Literal["val", "test"]) -> list[DataLoader]:
        return [
            self._loader(DomainSamples(dataset, domain, scored=True), self.eval_batch_size)
            for domain, dataset in self.evaluation_sets(stage).items()
        ]

    def val_dataloader(self) -> list[DataLoader]:
        return self._evaluation_loaders("val")

    def test_dataloader(self) -> list[DataLoader]:
        return self._evaluation_loaders("test")

    def predict_dataloader(self) -> DataLoader:
        """The target's training split."""
        return self.unlabelled_dataloader(self.splits(Domain.TARGET).unaugmented)

    def unlabelled_dataloader(self, dataset: Dataset) -> DataLoader:
        return self._loader(DomainSamples(dataset, Domain.TARGET), self.eval_batch_size)
