"""The DataModule that pairs a labelled source with an unlabelled target."""

from dataclasses import dataclass, replace
from typing import Any, Literal, get_args

import lightning as L
import numpy as np
import torch
from torch.utils.data import DataLoader, Dataset, Subset

from uda_lightning.data.batches import Domain
from uda_lightning.data.pairing import DomainSamples, PairedSamples, PairSampler, collate, size_of
from uda_lightning.data.renumbering import classes_of, renumbered
from uda_lightning.errors import DataError, require

EpochEnd = Literal["source", "shorter", "longer"]
MONITORED_SAMPLES = 1000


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
        seed: Sets the order and the augmentation. By default it is torch's seed.
    """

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
    ) -> None:
        super().__init__()
        require(batch_size >= 2, "batch_size must be at least 2: normalisation and most losses compare samples.")
        require(steps_per_epoch is None or steps_per_epoch >= 1, "steps_per_epoch must be at least 1.")
        require(epoch_ends_with in get_args(EpochEnd), f"epoch_ends_with must be one of {get_args(EpochEnd)}.")
        require(len(set(class_names or ())) == len(class_names or ()), "class_names has a name twice.")
        self._given = {Domain.SOURCE: source, Domain.TARGET: target}
        self._splits: dict[Domain, Splits] = {}
        self.batch_size, self.eval_batch_size = batch_size, eval_batch_size or batch_size
        self.given_class_names = class_names
        self.epoch_ends_with, self.steps_per_epoch, self.num_workers = epoch_ends_with, steps_per_epoch, num_workers
        self.validate_on_test, self.oracle, self.seed = validate_on_test, oracle, seed
        self.serves_features = False  # whether batches hold a frozen backbone's outputs in place of its inputs

    @property
    def class_names(self) -> list[str] | None:
        return self.given_class_names

    @property
    def num_classes(self) -> int:
        """The command line passes this on to the model."""
        require(self.class_names, "The number of classes is unknown: give the data class_names.")
        return len(self.class_names or ())

    @property
    def preprocessing(self) -> dict[str, Any] | None:
        """How a target file becomes an input, as plain values for the checkpoint. None where that is the user's."""
        return None

    def build_splits(self, domain: Domain) -> Splits:
        """Subclasses that read files override this."""
        given = self._given[domain]
        if given is None:
            raise DataError(f"No {domain} was given.")
        source = self._given[Domain.SOURCE]
        names = None if source is None else classes_of(source.train if isinstance(source, Splits) else source)
        splits = vars(given if isinstance(given, Splits) else Splits(given))
        return Splits(**{name: renumbered(split, names, domain) for name, split in splits.items() if split is not None})

    def splits(self, domain: Domain) -> Splits:
        if domain is Domain.SOURCE and self.oracle:
            target = self.splits(Domain.TARGET)
            require(
                target.test is not None, "The oracle trains on the target's labels, so the target needs a test split."
            )
            require(
                isinstance(target.train[0], tuple | list), "The oracle needs labels on the target's training split."
            )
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
        for domain in Domain:
            self.splits(domain)

    def split_sizes(self) -> dict[str, dict[str, int]]:
        return {
            domain.value: {
                name: size_of(dataset)
                for name in ("train", "val", "test")
                if (dataset := getattr(self.splits(domain), name)) is not None
            }
            for domain in Domain
        }

    def state_dict(self) -> dict[str, Any]:
        return {"seed": self.seed}

    def load_state_dict(self, state_dict: dict[str, Any]) -> None:
        self.seed = state_dict["seed"]

    def _loader(self, dataset: Dataset, batch_size: int, **options: Any) -> DataLoader:
        return DataLoader(
            dataset,
            batch_size=batch_size,
            collate_fn=collate,
            num_workers=self.num_workers,
            pin_memory=self.trainer is not None and self.trainer.strategy.root_device.type == "cuda",
            generator=torch.Generator(),  # or iterating would advance the global one
            **options,
        )

    def train_dataloader(self) -> DataLoader:
        trainer = self.trainer
        if self.seed is None:
            self.seed = torch.initial_seed() if trainer is None else trainer.strategy.broadcast(torch.initial_seed())
        rank, world_size = (0, 1) if trainer is None else (trainer.global_rank, trainer.world_size)
        source, target = self.splits(Domain.SOURCE).train, self.splits(Domain.TARGET).train
        sizes = size_of(source), size_of(target)
        samples = {"source": sizes[0], "shorter": min(sizes), "longer": max(sizes)}[self.epoch_ends_with]
        steps = self.steps_per_epoch or max(1, samples // (self.batch_size * world_size))
        sampler = PairSampler(sizes, steps * self.batch_size, self.seed, self._epoch, rank, world_size)
        extra_views = 0 if trainer is None else getattr(trainer.lightning_module, "extra_views", 0)
        return self._loader(PairedSamples(source, target, extra_views), self.batch_size, sampler=sampler)

    def _epoch(self) -> int:
        # Unlike `current_epoch`, this is already right when a resumed run makes its first iterator.
        return 0 if self.trainer is None else self.trainer.fit_loop.epoch_progress.current.processed  # type: ignore[attr-defined]

    def pool_dataloader(self, domain: Domain, indices: list[int] | None = None) -> DataLoader:
        """This process's share of a domain's training split, or of `indices` in it, without augmentation."""
        samples = DomainSamples(self.splits(domain).unaugmented, domain)
        rank, world_size = (0, 1) if self.trainer is None else (self.trainer.global_rank, self.trainer.world_size)
        order = range(len(samples)) if indices is None else indices
        return self._loader(samples, self.eval_batch_size, sampler=order[rank::world_size])

    def evaluation_sets(self, stage: Literal["val", "test"]) -> dict[Domain, Dataset]:
        source, target = self.splits(Domain.SOURCE), self.splits(Domain.TARGET)
        whole_target = target.unaugmented if target.test is None else target.test
        if stage == "test":
            sets = source.val if source.test is None else source.test, whole_target
        elif self.validate_on_test:
            sets = source.test if source.val is None else source.val, whole_target
        else:
            order = np.random.default_rng(0).permutation(size_of(target.train))
            watched = Subset(target.unaugmented, np.sort(order[:MONITORED_SAMPLES]).tolist())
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
