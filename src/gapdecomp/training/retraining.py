"""Classifiers trained on each design's sets, and estimates whose errors carry that training.

An error has three parts: the test images, the draws of the training set, and the luck of the images
that the draws reuse. Draws average away the luck of the images that they replace, and none of those
that they reuse. So refits resample each image, or cluster, with the chance that another draw has it
too: all of a fixed set, and few from a large pool. That errs wide where draws share a cluster but
not its images.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.comparing.changes import PairedEstimates, outcome_weights, range_of_change, steps_of
from gapdecomp.decomposition.fit import Fit, fit_rows
from gapdecomp.decomposition.sample import Question
from gapdecomp.decomposition.score import FOCAL, REFERENCE
from gapdecomp.diagnostics import effective_count
from gapdecomp.errors import DataError
from gapdecomp.inference import rates
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.folds import fit_clone, fixed_stream
from gapdecomp.inference.influence import by_cluster, satterthwaite
from gapdecomp.inference.intervals import Guard, Proportion
from gapdecomp.inference.rates import ACCURACY, GroupMeans, Rate
from gapdecomp.inference.simultaneous import collect
from gapdecomp.inputs.rows import Rows
from gapdecomp.inputs.vectors import Embeddings

_OUTCOME = "correct (for one design's classifiers)"


def compared_rates() -> list[Rate]:
    """The rates that do not move with the test set's mix of classes."""
    return [rate for rate in rates.RATES if rate.given_truth]


def terms_of(rate: Rate) -> tuple[str, str, str]:
    return f"{rate.name}_focal", f"{rate.name}_reference", f"{rate.name}_gap"


def named_models(embeddings: Any) -> dict[str, Embeddings]:
    items = embeddings if isinstance(embeddings, list | tuple) else [embeddings]
    named = [(getattr(item, "source", None) or "vectors", item) for item in items]
    if isinstance(embeddings, Mapping):
        named = [(str(name), item) for name, item in embeddings.items()]
    if not named or not all(isinstance(item, Embeddings) for _, item in named):
        raise DataError(
            "Vectors must join to the images by id. Wrap an array as embed.Embeddings(ids, "
            "vectors), and open a store with embed.load."
        )
    if len(dict(named)) < len(named):
        raise DataError("Several embeddings have one name. Pass a mapping of name to Embeddings.")
    return dict(named)


def finite(vectors: Array) -> Array:
    if not np.isfinite(vectors).all():
        raise DataError("Some vectors are not finite. Embed those images again, or drop them.")
    return vectors


class Examples(NamedTuple):
    """A training set: its images' places among the vectors, their labels, and their units."""

    places: Array
    labels: Array
    units: Array


@dataclass(frozen=True, eq=False)
class Trainer:
    """Trains on ``sets``, which are by design and draw, and predicts the ``test`` vectors."""

    vectors: Array
    test: Array
    sets: dict[str, list[Examples]]
    seeds: Sequence[int]  # the classifier's, in each draw
    classifier: Any = None  # by default, a logistic probe with C = 1 on standardised vectors

    def __call__(self, number: int) -> Array:
        """The predictions by design and image: of that draw, or past the last draw, of a refit."""
        draw, refit = number % len(self.seeds), number - len(self.seeds)
        sets = [own[draw] for own in self.sets.values()]
        chosen = sets if refit < 0 else self._resampled(sets, refit)
        return np.array([self._predict(one, self.seeds[draw]) for one in chosen])

    def _predict(self, examples: Examples, seed: int) -> Array:
        from sklearn.linear_model import LogisticRegression

        x, labels = finite(self.vectors[examples.places]), examples.labels
        if self.classifier is not None:
            model = fit_clone(self.classifier, x, labels, None, seed)
            return np.asarray(model.predict(self.test) > 0.5)
        # A pipeline would spend longer on standardising the test vectors than on the fit.
        x = x.astype(np.promote_types(x.dtype, np.float32), copy=False)
        centre, scale = x.mean(axis=0), np.where(np.ptp(x, axis=0) > 0, x.std(axis=0), 1)
        logit = LogisticRegression(max_iter=1000).fit((x - centre) / scale, labels)
        slopes = (logit.coef_[0] / scale).astype(x.dtype)
        return np.asarray(self.test @ slopes > centre @ slopes - logit.intercept_[0])

    @cached_property
    def uses(self) -> Array:
        """By design and unit, how many draws have it."""
        units = [np.hstack([np.unique(one.units) for one in own]) for own in self.sets.values()]
        return np.array([np.bincount(own, minlength=max(map(np.max, units)) + 1) for own in units])

    @property
    def reuse(self) -> Array:
        """By design and unit, the chance that another draw has it too."""
        return np.asarray((self.uses - 1) / (len(self.seeds) - 1))

    def _resampled(self, sets: list[Examples], refit: int) -> Iterator[Examples]:
        """A unit is dropped or doubled, alike in every design, so that differences stay paired.

        The usual bootstrap would vary too little for a classifier that fits every training image.
        """
        luck, coin = fixed_stream(refit).random((2, self.uses.shape[1]))
        for own, reuse in zip(sets, self.reuse, strict=True):
            counts = np.where(luck < reuse, 2 * (coin < 0.5), 1)[own.units]
            lost = ~np.isin(own.labels, own.labels[counts > 0])  # a classifier needs both classes
            yield Examples(*(np.repeat(values, counts + lost) for values in own))

    def kept(self, *pair: str) -> float:
        """The share of the refits' variance in a difference that two designs' means have too.

        A refit resamples one draw of each design, which seldom has the same images. Over many draws
        both have them, and their luck cancels. This is the ratio if all images matter alike.
        """
        ours, theirs = self.reuse[[list(self.sets).index(design) for design in pair]]
        total, alone, resampled = np.zeros(len(ours)), 0.0, 0.0
        for sets in zip(*map(self.sets.__getitem__, pair), strict=True):
            a, b = (np.bincount(own.units, None, len(ours)) / len(own.units) for own in sets)
            total += a - b
            alone += float((a - b) @ (a - b))
            resampled += ours @ a**2 + theirs @ b**2 - 2 * np.minimum(ours, theirs) @ (a * b)
        across_draws = (total @ total - alone) / (len(self.seeds) - 1)
        return float(np.clip(across_draws / resampled, 0, 1)) if resampled > 0 else 1.0


class Outcomes(NamedTuple):
    """How a design's classifiers did on each test image, or how that differs from another's."""

    correct: Array  # the share of the draws' classifiers that were right
    draws: Array  # by draw, its departure from that
    refits: Array  # by refit, its departure from its draw

    @classmethod
    def of(cls, right: Array, tested: Array) -> Self:
        """``right`` has the draws and then the refits. A draw counts where it was ``tested``."""
        draws, refits = np.split(1.0 * right, [len(tested)])
        correct = (tested * draws).sum(axis=0) / tested.sum(axis=0)
        weights = tested / tested.mean(axis=0)
        turn = np.arange(len(refits)) % len(draws)
        return cls(correct, weights * (draws - correct), weights[turn] * (refits - draws[turn]))

    def reused(self, weights: Array, clusters: Array | None) -> Array:
        """The refits' variance, less that of images' own luck, which the test sample's has too."""
        by_term = (by_cluster(self.refits * own, clusters) for own in weights)
        shared = [m.sum(axis=1).var(ddof=1) - m.var(axis=0, ddof=1).sum() for m in by_term]
        return np.maximum(shared, 0)

    def with_training(self, tested: Estimates, weights: Array, reused: Array) -> Estimates:
        """Estimates that have these ``weights`` on the outcomes, with all parts of their errors."""
        drawn = (self.draws @ weights.T).var(axis=0, ddof=1) / len(self.draws)
        variances = np.array([tested.errors**2, drawn, reused])
        dfs = np.broadcast_arrays(tested.dfs, len(self.draws) - 1, len(self.refits) - 1)
        covariance, df = np.diag(variances.sum(axis=0)), satterthwaite(variances, np.array(dfs))
        return Estimates(tested.names, tested.values, covariance, df, guards=tested.guards)


class TrainedDesign:
    """One design's classifiers, measured on ``rows``, in which ``name`` is the class."""

    def __init__(self, rows: Rows, name: str, predicted: Array, tested: Array) -> None:
        self.rows, self.name = rows, name
        self.outcomes = Outcomes.of(predicted == rows[name], tested)
        scored = rows.with_values(_OUTCOME, self.outcomes.correct)
        question, seed = Question(_OUTCOME, name), np.random.SeedSequence(0)
        self.fit = fit = fit_rows(scored, question, seed, constant_allowed=True)
        self.components = fit.estimates.select(fit.terms)
        in_fit, order = outcome_weights(fit), np.argsort(fit.table.positions)
        if not fit.binary:  # a mean of classifiers is no 0/1 outcome, but may have as few errors
            guards = {term: Guard(tuple(_rates_within(fit, in_fit[term]))) for term in fit.terms}
            self.components = self.components.guarded(guards)
        on_rates = [weights for *_, weights in self._rates(self.outcomes.correct)]
        self.weights = np.array([*on_rates, *(in_fit[term][order] for term in fit.terms)])
        self.reused = self.outcomes.reused(self.weights, rows.cluster_codes)
        tested_alone = self._terms(self.outcomes.correct, self.components)
        self.estimates = self.outcomes.with_training(tested_alone, self.weights, self.reused)

    def minus(self, other: Self, kept: float) -> Estimates:
        """The paired changes. ``kept`` is from ``Trainer.kept``."""
        change = Outcomes(*map(np.subtract, self.outcomes, other.outcomes))
        names, clusters = self.estimates.names, self.rows.cluster_codes
        # However alike two designs' luck, it cancels no further than their errors differ.
        least = (np.sqrt(self.reused) - np.sqrt(other.reused)) ** 2
        reused = np.maximum(kept * change.reused(self.weights, clusters), least)
        tested = self._terms(change.correct, self.components - other.components)
        tested = replace(tested, values=self.estimates.values - other.estimates.values)
        ranges = {name: range_of_change(self.estimates, name) for name in names}
        found = change.with_training(tested.guarded(ranges), self.weights, reused)
        # Means over draws disagree on an image by less than two classifiers would.
        sizes = np.abs(change.correct)
        size = np.average(sizes, weights=sizes) if sizes.any() else 1
        in_fit = self.weights[:, np.argsort(np.argsort(self.fit.table.positions))]
        steps = steps_of(self.fit, dict(zip(names, size * in_fit, strict=True)))
        cells = 2 * self.rows.group + self.rows[self.name].astype(np.intp)
        centred = change.correct - (np.bincount(cells, change.correct) / np.bincount(cells))[cells]
        influence = by_cluster(self.weights * centred, clusters)
        return PairedEstimates.of(found, influence, np.array(list(steps.values())))

    def _terms(self, correct: Array, components: Estimates) -> Estimates:
        own = {name: estimate for name, estimate, _ in self._rates(correct)}
        return collect(own | {term: components.select([term]) for term in components.names})

    def _rates(self, correct: Array) -> Iterator[tuple[str, Estimates, Array]]:
        """Accuracy, and each rate in both groups with its gap; and their weights on ``correct``."""
        rows, everyone = self.rows, np.ones(len(self.rows), bool)
        overall = GroupMeans.of(rows.as_one_group(), correct, everyone)
        yield ACCURACY.name, overall.estimates(), everyone / len(rows)
        for rate in compared_rates():
            among = rows[self.name] == (rate.among == rates.WITH_CLASS)
            means = GroupMeans.of(rows, correct if rate.better > 0 else 1 - correct, among)
            weights = rate.better * among / means.counts[rows.group]
            *sides, gap = terms_of(rate)
            for name, group in zip(sides, (FOCAL, REFERENCE), strict=True):
                yield name, means.estimates().select([str(group)]), weights * (rows.group == group)
            yield gap, means.gaps([FOCAL], REFERENCE), weights * (2 * rows.group - 1)


def _rates_within(fit: Fit, weights: Array) -> Iterator[Proportion]:
    cells = fit.table.cells
    for cell in (cells[own] for own in cells):
        if size := effective_count(np.abs(weights[cell])):
            yield Proportion(weights[cell].sum(), fit.table.outcome[cell].mean(), size)
