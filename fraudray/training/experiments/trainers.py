"""Fitting a model's families on one fold."""

import time
from collections.abc import Callable, Collection, Hashable, Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from fraudray.data.storage.location import UNFINISHED, Location
from fraudray.data.storage.publishing import digest_of
from fraudray.errors import FraudrayError
from fraudray.features.examples import Examples, Layout, Period
from fraudray.models.contract import Family, Files, Fitted, Fitting, Look, Predictor, Trainer, layout_read, with_lead
from fraudray.training.experiments.cache import FitCache, Value
from fraudray.training.experiments.feature_store import FeatureStore, in_draw_order, recoded
from fraudray.training.folds import STANDS_FOR, Fold, Timeline


@dataclass(frozen=True)
class HeldOut:
    """What calibration needs of a fold's held-out rows, in the order of a fit's margins."""

    labels: np.ndarray
    weights: np.ndarray | None
    stands_for: np.ndarray | None  # the sample's part in those weights, without the spec's


@dataclass(frozen=True)
class FoldRows:
    """The rows of a store, as one fold divides them."""

    store: FeatureStore
    fold: Fold
    cache: FitCache = field(default_factory=FitCache, compare=False)  # by default it has no room

    @property
    def key(self) -> str:
        """A name for files that are made from these rows."""
        return digest_of([asdict(self.fold), self.store.columns])

    def cached(self, what: Hashable, load: Callable[[], Value]) -> Value:
        """Arrays that are made from these rows, loaded only if the cache lacks them."""
        return self.cache.copy_of(self._cache_key(what), load)

    def _cache_key(self, *what: Hashable) -> Hashable:
        return str(self.store.folder), self.store.batches, self.key, *what

    def held_out(self) -> HeldOut:
        timeline = self.timeline()
        chosen = in_draw_order(timeline.index, timeline.held_out(self.fold))
        return HeldOut(timeline.labels[chosen], timeline.weights(chosen), timeline.column(STANDS_FOR, chosen))

    def timeline(self) -> Timeline:
        return self.store.timeline(self.fold.shuffle)

    def examples(self, timeline: Timeline, masks: list[np.ndarray], layout: Layout) -> list[Examples]:
        parts = self.store.examples(timeline, masks, layout.width)
        for column, new_codes in self.store.fold_codes(timeline, self.fold).items():
            for part in parts:
                if column < part.features.shape[1]:
                    part.features[:, column] = recoded(part.features[:, column], new_codes)
        return parts

    def fitting(self, family: Family, period: Period, lead: Predictor | None, rank: int, workers: int) -> Fitting:
        """One worker's rows: a random share, so that all see frauds at the same rate however the files were sorted."""
        layout = layout_read([family], self.store.layout)
        load = partial(self._load_fitting, layout, period, lead, rank, workers)
        if lead:
            return load()
        which = layout.width, period, rank, workers

        def reuse(key: Hashable, make: Callable[[], Any], size: int) -> Any:
            return self.cache.get(self._cache_key(which, key), make, size)

        return replace(self.cached(which, load), reuse=reuse)

    def _load_fitting(self, layout: Layout, period: Period, lead: Predictor | None, rank: int, workers: int) -> Fitting:
        timeline = self.timeline()
        learnt, is_fraud = timeline.learnt(self.fold, period), timeline.labels == 1
        if not (learnt & is_fraud).any() or not (learnt & ~is_fraud).any():
            raise FraudrayError(f"The {period} training rows lack frauds or legitimate rows. Give more data.")
        shard = learnt & (timeline.index["draw"].to_numpy() % workers == rank)
        masks = [shard, timeline.held_out(self.fold), learnt & is_fraud]
        parts = self.examples(timeline, masks, layout)
        if lead:
            parts = [with_lead(part, layout, lead) for part in parts]
            layout = replace(layout, codes=(*layout.codes, 0))
        train, validation, frauds = map(Examples.with_mean_weight_of_one, parts)
        if (of_frauds := timeline.column(STANDS_FOR, is_fraud)) is not None:
            # A fraud keeps the weight that it has in a whole table, which the fits' penalties are set for.
            train, validation = (
                replace(part, weights=part.weights_or_ones * (timeline.count(mask) / len(part.labels) / of_frauds[0]))
                for part, mask in zip((train, validation), masks, strict=False)
            )
        days = timeline.column("day", learnt & is_fraud)  # every worker has all the frauds, and all must decide alike
        fitting = Fitting(train, validation, layout, frauds.features, rank=rank, workers=workers)
        return replace(
            fitting, is_refit=period == "with held-out", days_spanned=0 if days is None else float(np.ptp(days))
        )


@dataclass
class FoldTrainer:
    """What every `Trainer` has: a fold's rows, and the labels and weights of those that are held out."""

    rows: FoldRows

    @cached_property
    def held_out(self) -> HeldOut:
        return self.rows.cached("held out", self.rows.held_out)

    @property
    def labels(self) -> np.ndarray:
        return self.held_out.labels

    @property
    def weights(self) -> np.ndarray | None:
        return self.held_out.weights


@dataclass
class LocalTrainer(FoldTrainer):
    """A trainer that fits in this process."""

    pretrained: Mapping[str, Files]
    threads: int = 1
    device: str = "cpu"
    looks: Mapping[str, Look] = field(default_factory=dict)  # by the family's name

    def fit(self, family: Family, period: Period = "all", lead: Predictor | None = None) -> Fitted:
        fitting = replace(
            self.rows.fitting(family, period, lead, rank=0, workers=1),
            pretrained=self.pretrained[family.starts_from],
            threads=self.threads,
            device=self.device if family.trains_on_gpu else "cpu",
            look=self.looks.get(family.name),
        )
        files = family.fit(fitting)
        return Fitted(files, family.load(files).log_odds(fitting.validation_batch, fitting.device))


@dataclass
class SharingTrainer(FoldTrainer):
    """A trainer that fits a family once for all the models that have it as a member."""

    trainer: Trainer
    shared: Collection[str]  # the families worth keeping
    seconds_spared: float = 0

    def fit(self, family: Family, period: Period = "all", lead: Predictor | None = None) -> Fitted:
        if family.name not in self.shared or lead:
            return self.trainer.fit(family, period, lead)
        key = digest_of([family.name, family.model_dump(), self.rows.key, period])
        folder = self.rows.store.folder / "shared" / key
        if (folder / "seconds.json").exists():
            self.seconds_spared += (folder / "seconds.json").read_json()
            return Fitted(files_in(folder / "files"), np.frombuffer((folder / "margins").read_bytes()))
        started = time.monotonic()
        fitted = self.trainer.fit(family, period)
        write_files(folder / "files", fitted.files)
        (folder / "margins").write_bytes(fitted.margins.tobytes())
        (folder / "seconds.json").write_json(time.monotonic() - started)
        return fitted


def write_files(folder: Location, files: Files) -> None:
    for name, content in files.items():
        (folder / name).write_bytes(content)


def files_in(folder: Location) -> Files:
    return {name: (folder / name).read_bytes() for name in folder.files() if not name.endswith(UNFINISHED)}
