"""Training a classifier on repeated draws of each design, and measuring it on one test set."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gapdecomp import limits
from gapdecomp._typing import Array, Seed
from gapdecomp.diagnostics import COLUMN_READ, Diagnostics, distinct, issue, warnings_in
from gapdecomp.errors import DataError, GapDecompError, IdentificationError, listing
from gapdecomp.inference.folds import fixed_stream
from gapdecomp.inference.jobs import child, gather, root_seed, stream
from gapdecomp.inference.learners import check_estimator, fit_clone
from gapdecomp.inputs import arguments, coding
from gapdecomp.inputs.formula import parse
from gapdecomp.inputs.frames import as_frame, column, has_column
from gapdecomp.inputs.ids import id_keys
from gapdecomp.inputs.rows import Group, Rows, Variable, prepare
from gapdecomp.inputs.vectors import Embeddings
from gapdecomp.training.comparison_result import Comparison
from gapdecomp.training.held_out import HeldOut
from gapdecomp.training.probe import Probe, finite, named_models
from gapdecomp.training.sets import SHAPE, Source, TrainingSets

_FEWEST_REFITS = 5
_FIXED_REFITS = 20  # for a fixed set, unless there are more ``repeats``


def compare_training(
    sets: TrainingSets | Mapping[str, Any],
    embeddings: Embeddings | Mapping[str, Embeddings] | list[Embeddings],
    *,
    test: Any,
    classifier: Any = None,
    covariates: Any = None,
    settings: Any = None,
    annotations: Any = None,
    cluster: str | None = None,
    repeats: int = 20,
    formula: str | None = None,
    untreated: Any = None,
    id: str = "id",
    rng: Seed = 0,
    n_jobs: int | None = None,
    progress: bool = False,
) -> Comparison:
    """Train a classifier on repeated draws of each design, and measure its gaps on a test set.

    Each estimate is a mean over the draws. Its error carries them, the test sample, and the chance
    that the images which every draw reuses, such as those of a fixed table, were others.
    The gap in accuracy is decomposed as in Yu and Elwert (2025), doi:10.1214/24-AOAS1990.

    Parameters
    ----------
    sets : TrainingSets, or a mapping of name to training set
        In a mapping, a set is a table or a function from a seed to a table. Differences are from
        ``"random"``, or else from the first.
    embeddings : Embeddings, or several by name
    test : table
        It may share no id, and no value of the column ``cluster``, with the pool.
    classifier : scikit-learn estimator, optional
        By default, a logistic probe with C = 1 on standardised vectors.
    covariates, settings, annotations : optional
        For the decomposition. By default, the features that the designs balance, less any that
        only images of the class have.
    repeats : int
        The draws of each design.
    formula, untreated : optional
        For a mapping of sets: ``"class | group"``, and the level that means "no class".
    rng : int, Generator or None
        It chooses the draws, and seeds the classifier.
    cluster, id, n_jobs, progress
        As in ``decompose``.

    Examples
    --------
    >>> import gapdecomp
    >>> df, vectors = gapdecomp.datasets.simulate_cooking(10_000, vectors=True)
    >>> pool, test = df[:8000], df[8000:]
    >>> sets = gapdecomp.training_sets("cooking | gender", pool, features="outdoors", size=200)
    >>> result = gapdecomp.compare_training(sets, vectors, test=test, repeats=2)
    >>> result.overview()["design"].tolist()
    ['random', 'class', 'feature', 'both']
    """
    arguments.count(repeats, "repeats", low=2, high=limits.REPEATS)
    if cluster is not None and not isinstance(cluster, str):
        raise GapDecompError("cluster must name a column of both the pool and the test set.")
    frame = as_frame(test, "test")
    seed = root_seed(rng)
    models = named_models(embeddings)
    if classifier is not None:
        check_estimator(classifier, "classifier", "predict")
    draws, variable, group = _designs(sets, formula, untreated, frame)
    reserved = {key: _values(frame, key) for key in filter(None, (id, cluster))}
    if isinstance(sets, TrainingSets):
        _check_apart(sets.source.pool, reserved)
        if covariates is None and settings is None and annotations is None:
            covariates = _usable_features(sets.source, frame)
    rows = prepare(
        frame,
        [variable],
        group=group,
        covariates=covariates,
        settings=settings,
        annotations=annotations,
        features=True,
        cluster=cluster,
        id=id,
    )
    _check_cells(rows, variable.name)
    ids = rows.column(id).to_numpy()
    tested = [(vectors, vectors.positions(ids)) for vectors in models.values()]
    trainer = Trainer(
        draws, tested, classifier, variable, id, cluster or id, reserved, child(seed, 1)
    )
    runs = gather(trainer, range(repeats), n_jobs, label="repeats", progress=progress)
    drawn, predicted = zip(*runs, strict=True)
    predictions = np.stack(predicted, axis=2)  # by model, design, repeat and image
    reuse = Reuse.of(drawn)
    count = round(np.interp(reuse.most, (0, 1), (_FEWEST_REFITS, max(_FIXED_REFITS, repeats))))
    again = partial(trainer.refit, reuse)
    refitted = np.stack(gather(again, range(count), n_jobs, label="refits", progress=progress), 2)

    held_out = HeldOut(rows, variable.name, seed)
    tasks = list(zip(np.concatenate(predictions), np.concatenate(refitted), strict=True))
    results = gather(held_out.measure, tasks, n_jobs, label="designs", progress=False)
    by_design, assumptions, found = zip(*results, strict=True)
    measured = dict(zip(product(models, draws), by_design, strict=True))
    designs = list(draws)
    baseline = "random" if "random" in draws else designs[0]
    kept = {design: reuse.kept(at, designs.index(baseline)) for at, design in enumerate(designs)}
    inference = (
        f"errors carry the test sample, any draws, and the choice of training images ({count} "
        "refits that resample those which are reused)"
    )
    result = Comparison(
        nobs=len(rows),
        _title=f"Training sets compared for {variable.name} | {group.name}",
        _facts={
            "Gap": str(rows.contrast),
            "Test set": rows.describe(),
            "Models": ", ".join(models),
            "Training": _what_varied(designs, drawn),
            "Inference": ", ".join(filter(None, [inference, rows.clustered_by])),
        },
        diagnosed=distinct(rows.diagnostics, _about_the_test_set(found)),
        _contrast=rows.contrast,
        _class=variable.name,
        _assumption=assumptions[0],
        _baseline=baseline,
        _levels={key: held_out.level(own) for key, own in measured.items()},
        _differences={
            (model, design): held_out.difference(own, measured[model, baseline], kept[design])
            for (model, design), own in measured.items()
            if design != baseline
        },
        _ids=ids,
        _member=rows[variable.name],
        _predictions=predictions,
    )
    issue(result.diagnosed)
    return result


def _designs(
    sets: Any, formula: str | None, untreated: Any, test: pd.DataFrame
) -> tuple[dict[str, Any], Variable, Group]:
    """Each design's table, or its function of a seed; and the class and groups that it is for."""
    if isinstance(sets, TrainingSets):
        if formula is not None or untreated is not None:
            raise GapDecompError(
                "formula and untreated are for a mapping of training sets; these have theirs."
            )
        draws = {design: partial(sets.draw, design) for design in sets}
        _, name, contrast, _, untreated = sets.source
        group = Group.of(contrast)
    elif formula is not None and isinstance(sets, Mapping) and sets:
        draws = {str(design): own for design, own in sets.items()}
        parsed = parse(formula, SHAPE, test.columns)
        name, group = parsed.left[0], Group(parsed.group)
    else:
        raise GapDecompError(
            "Give the result of training_sets, or a mapping of tables with formula='class | group'."
        )
    return draws, Variable(name, "class", "class", untreated=untreated), group


def _usable_features(source: Source, test: pd.DataFrame) -> list[str]:
    """Those that vary outside the class. One that does not would reveal the class."""
    without = coding.membership(column(test, source.name), source.untreated) == 0
    present = {name: column(test, name) for name in source.features if has_column(test, name)}
    return [name for name, own in present.items() if len(coding.merged_levels(own[without])[1]) > 1]


def _values(table: pd.DataFrame, key: str) -> set[str]:
    return set(id_keys(column(table, key).dropna()))


def _check_apart(train: pd.DataFrame, reserved: dict[str, set[str]]) -> None:
    for key, taken in reserved.items():
        if common := sorted(_values(train, key) & taken):
            raise DataError(
                f"The test set overlaps the pool: they share {len(common):,} value(s) of {key!r} "
                f"({listing(common, 3)}). Separate them first, with split(..., cluster=...)."
            )


def _check_cells(test: Rows, name: str) -> None:
    for (group, label), arm in product(enumerate(test.contrast.labels), (1, 0)):
        if ((test.group == group) & (test[name] == arm)).sum() < 2:
            raise IdentificationError(
                f"The test set has fewer than two {label} images with {name}={arm}."
            )


def _what_varied(designs: list[str], drawn: Sequence[list[Examples]]) -> str:
    kinds: dict[str, list[str]] = {}
    for design, (first, *others) in zip(designs, zip(*drawn, strict=True), strict=True):
        fixed = all(np.array_equal(first.ids, other.ids) for other in others)
        kind = "one fixed set" if fixed else f"means over {len(drawn)} draws"
        kinds.setdefault(kind, []).append(design)
    return "; ".join(f"{kind} ({', '.join(own)})" for kind, own in kinds.items())


def _about_the_test_set(designs: Sequence[Diagnostics]) -> Diagnostics:
    """Of all the designs' fits: how columns were read, and one warning with each code."""
    warned = {one.code: one for design in designs for one in warnings_in(design)}
    return (*(one for one in designs[0] if one.code == COLUMN_READ), *warned.values())


class Examples(NamedTuple):
    """A training set in the order of its ids, with each image's cluster or else its id as text."""

    ids: Array
    labels: Array
    units: Array


@dataclass(frozen=True, eq=False)
class Reuse:
    """By design and unit, the chance that a unit of one draw is in another too.

    Draws average away the luck of the images that they replace, and none of those that they reuse.
    So a refit resamples each unit with that chance: all of a fixed set, and few from a large pool.
    """

    drawn: Sequence[list[Examples]]  # whose units are places among all of them
    chances: Array
    most: float  # of the designs' mean chances

    @classmethod
    def of(cls, drawn: Sequence[list[Examples]]) -> Reuse:
        units = pd.Index(np.concatenate([one.units for sets in drawn for one in sets]))
        units = units.unique().sort_values()
        drawn = [
            [Examples(*one[:2], units.get_indexer(one.units)) for one in sets] for sets in drawn
        ]
        counts = np.zeros((len(drawn[0]), len(units)))
        for sets in drawn:
            for count, one in zip(counts, sets, strict=True):
                count[np.unique(one.units)] += 1
        chances = (counts - 1) / (len(drawn) - 1)
        return cls(drawn, chances, float(np.average(chances, axis=1, weights=counts).max()))

    def resampled(self, repeat: int, number: int) -> Iterator[Examples]:
        """A unit is dropped or doubled, alike in every design, so that differences stay paired.

        The usual bootstrap would vary too little for a classifier that fits every training image.
        """
        luck, coin = fixed_stream(number).random((2, self.chances.shape[1]))
        for own, chances in zip(self.drawn[repeat], self.chances, strict=True):
            counts = np.where(luck < chances, 2 * (coin < 0.5), 1)[own.units]
            lost = ~np.isin(own.labels, own.labels[counts > 0])  # a classifier needs both classes
            yield Examples(*(np.repeat(values, counts + lost) for values in own))

    def kept(self, one: int, other: int) -> float:
        """The share of the refits' variance in a difference that the designs' means have too.

        A refit resamples one draw of each design, which seldom has the same images. Over many draws
        both have them, and their luck cancels. This is the ratio if all images matter alike.
        """
        ours, theirs = self.chances[[one, other]]
        total, alone, resampled = np.zeros(len(ours)), 0.0, 0.0
        for sets in self.drawn:
            a, b = (np.bincount(sets[k].units, None, len(ours)) for k in (one, other))
            a, b = a / a.sum(), b / b.sum()
            total += a - b
            alone += (a - b) @ (a - b)
            resampled += ours @ a**2 + theirs @ b**2 - 2 * np.minimum(ours, theirs) @ (a * b)
        across_draws = (total @ total - alone) / (len(self.drawn) - 1)
        return float(np.clip(across_draws / resampled, 0, 1)) if resampled > 0 else 1.0


@dataclass(frozen=True, eq=False)
class Trainer:
    """Trains on one draw of each design, and predicts the test set."""

    draws: dict[str, Any]
    models: list[tuple[Embeddings, Array]]  # each with the test images' places in it
    classifier: Any  # or None for the logistic probe
    variable: Variable
    id: str
    unit: str  # the column of clusters, or else of ids
    reserved: dict[str, set[str]]  # the test set's ids and clusters, by column
    seed: np.random.SeedSequence

    def __call__(self, repeat: int) -> tuple[list[Examples], Array]:
        """The sets; and the predictions, by model, design and test image."""
        sets = [self._examples(design, self._state(repeat)) for design in self.draws]
        return sets, self._train(sets, repeat)

    def refit(self, reuse: Reuse, number: int) -> Array:
        """The predictions after resampling each of the draws in turn."""
        repeat = number % len(reuse.drawn)
        return self._train(list(reuse.resampled(repeat, number)), repeat)

    def _state(self, repeat: int) -> int:
        return int(stream(self.seed, repeat).integers(2**31))

    def _train(self, sets: list[Examples], repeat: int) -> Array:
        state = self._state(repeat)
        return np.array([list(self._predict(*model, sets, state)) for model in self.models])

    def _examples(self, design: str, state: int) -> Examples:
        """A set is trained on whole, so no row may be dropped."""
        given, name = self.draws[design], self.variable.name
        table = as_frame(given(state) if callable(given) else given, design)
        _check_apart(table, self.reserved)
        labels = coding.membership(column(table, name), self.variable.untreated)
        if set(labels) != {0, 1}:
            raise DataError(
                f"The training set {design!r} needs images with and without {name}, and no "
                "unlabelled ones."
            )
        ids, units = column(table, self.id), column(table, self.unit)
        keys = id_keys(ids)
        order = np.argsort(keys, kind="stable")
        units = np.where(units.isna(), keys, id_keys(units))
        return Examples(ids.to_numpy()[order], labels[order], units[order])

    def _predict(
        self, model: Embeddings, test: Array, sets: list[Examples], state: int
    ) -> Iterator[Array]:
        unseen = finite(model.vectors[test])
        for ids, labels, _ in sets:
            train = model.positions(ids)
            # A path in one table and a file's name in the other can be one image.
            if len(common := np.unique(train[np.isin(train, test)])):
                raise DataError(
                    f"The test set overlaps the pool: {listing(model.ids[common], 3)} are in both, "
                    "under two spellings. Write the ids in one way, and separate them."
                )
            x = finite(model.vectors[train])
            if self.classifier is None:
                yield Probe.fit(x, labels).scores(unseen) > 0
            else:
                yield fit_clone(self.classifier, x, labels, None, state).predict(unseen) > 0.5
