"""Training a classifier on repeated draws of each design, and measuring it on one test set."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp import limits
from gapdecomp._typing import Array, Seed
from gapdecomp.diagnostics import COLUMN_READ, Diagnostic, distinct, issue
from gapdecomp.errors import DataError, GapDecompError, IdentificationError, listing
from gapdecomp.inference.folds import check_estimator
from gapdecomp.inference.jobs import gather, root_seed, stream
from gapdecomp.inference.rates import shortage
from gapdecomp.inputs import arguments, coding
from gapdecomp.inputs.frames import as_frame, column, has_column
from gapdecomp.inputs.ids import id_keys
from gapdecomp.inputs.rows import Group, Variable, prepare
from gapdecomp.inputs.terms import parse
from gapdecomp.inputs.vectors import Embeddings
from gapdecomp.training.comparison_result import Comparison
from gapdecomp.training.retraining import Examples, TrainedDesign, Trainer, finite, named_models
from gapdecomp.training.sets import SHAPE, Source, TrainingSets

Keys = dict[str, set[str]]  # the test set's ids and clusters, by column
Sets = dict[str, list[Examples]]  # by design and draw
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
    if classifier is not None:
        check_estimator(classifier, "classifier", "predict")
    frame, seed, models = as_frame(test, "test"), root_seed(rng), named_models(embeddings)
    designs, variable, group = _designs(sets, formula, untreated, frame)
    reserved = {key: _values(frame, key) for key in filter(None, (id, cluster))}
    if isinstance(sets, TrainingSets):
        _check_apart(sets.source.pool, reserved)
        if covariates is None and settings is None and annotations is None:
            covariates = _usable_features(sets.source, frame)
    given = {"covariates": covariates, "settings": settings, "annotations": annotations}
    rows = prepare(frame, [variable], group=group, features=True, cluster=cluster, id=id, **given)
    if thin := shortage(rows, 2, variable.name):
        raise IdentificationError(f"The test set is too small: {thin}.")

    seeds = [int(stream(seed, 1, repeat).integers(2**31)) for repeat in range(repeats)]
    draw = partial(_draw, designs, variable, id, cluster or id, reserved)
    drawn = gather(draw, seeds, n_jobs, label="draws", progress=progress)
    by_design = {design: [own[design] for own in drawn] for design in designs}
    baseline = "random" if "random" in designs else next(iter(designs))
    ids, tested = rows.column(id).to_numpy(), np.ones((repeats, len(rows)), bool)
    levels, differences, predictions = {}, {}, []
    warned: dict[str, Diagnostic] = {}
    for model, vectors in models.items():
        trainer = _trainer(vectors, ids, by_design, seeds, classifier)
        reuse = np.average(trainer.reuse, axis=1, weights=trainer.uses).max()
        refits = round(np.interp(reuse, (0, 1), (_FEWEST_REFITS, max(_FIXED_REFITS, repeats))))
        runs = gather(trainer, range(repeats + refits), n_jobs, label="fits", progress=progress)
        predicted = dict(zip(designs, np.stack(runs, axis=1), strict=True))
        predictions.append([own[:repeats] for own in predicted.values()])
        measure = partial(TrainedDesign, rows, variable.name, tested=tested)
        first = measure(predicted[baseline])
        for design, said in predicted.items():
            own = first if design == baseline else measure(said)
            levels[model, design] = own.estimates
            warned |= {one.code: one for one in own.fit.diagnostics if one.severity}
            if own is not first:
                differences[model, design] = own.minus(first, trainer.kept(design, baseline))

    read = (one for one in first.fit.diagnostics if one.code == COLUMN_READ)
    inference = (
        f"errors carry the test sample, any draws, and the choice of training images ({refits} "
        "refits that resample those which are reused)"
    )
    result = Comparison(
        nobs=len(rows),
        _title=f"Training sets compared for {variable.name} | {group.name}",
        _facts={
            "Gap": str(rows.contrast),
            "Test set": rows.describe(),
            "Models": ", ".join(models),
            "Training": _what_varied(by_design),
            "Inference": ", ".join(filter(None, [inference, rows.clustered_by])),
        },
        diagnosed=distinct(rows.diagnostics, read, warned.values()),
        _contrast=rows.contrast,
        _class=variable.name,
        _assumption=first.fit.assumption,
        _baseline=baseline,
        _levels=levels,
        _differences=differences,
        _ids=ids,
        _member=rows[variable.name],
        _predictions=np.array(predictions),
    )
    issue(result.diagnosed)
    return result


def _designs(
    sets: Any, formula: str | None, untreated: Any, test: pd.DataFrame
) -> tuple[dict[str, Any], Variable, Group]:
    """Each design's table, or its function of a seed; and the class and groups that it is for."""
    if isinstance(sets, TrainingSets) and formula is None and untreated is None:
        draws = {design: partial(sets.draw, design) for design in sets}
        _, name, contrast, _, untreated = sets.source
        group = Group.of(contrast)
    elif isinstance(sets, Mapping) and sets and formula is not None:
        draws = {str(design): own for design, own in sets.items()}
        parsed = parse(formula, SHAPE, test.columns)
        name, group = parsed.left[0], Group(parsed.group)
    else:
        raise GapDecompError(
            "Give the result of training_sets, which has its own formula and untreated; or a "
            "mapping of tables, with formula='class | group'."
        )
    return draws, Variable(name, "class", "class", untreated=untreated), group


def _usable_features(source: Source, test: pd.DataFrame) -> list[str]:
    """Those that vary outside the class. One that does not would reveal the class."""
    without = coding.membership(column(test, source.name), source.untreated) == 0
    present = {name: column(test, name) for name in source.features if has_column(test, name)}
    return [name for name, own in present.items() if len(coding.merged_levels(own[without])[1]) > 1]


def _values(table: pd.DataFrame, key: str) -> set[str]:
    return set(id_keys(column(table, key).dropna()))


def _check_apart(train: pd.DataFrame, reserved: Keys) -> None:
    for key, taken in reserved.items():
        if common := sorted(_values(train, key) & taken):
            raise DataError(
                f"The test set overlaps the pool: they share {len(common):,} of their {key!r} "
                f"({listing(common, 3)}). Separate them first, with split(..., cluster=...)."
            )


def _draw(
    designs: dict[str, Any], variable: Variable, id: str, unit: str, reserved: Keys, seed: int
) -> dict[str, Examples]:
    """Each design's set in the order of its ids, with those for places, and its units as text."""
    found = {}
    for design, given in designs.items():
        table = as_frame(given(seed) if callable(given) else given, design)
        _check_apart(table, reserved)
        labels = coding.membership(column(table, variable.name), variable.untreated)
        if set(labels) != {0, 1}:
            raise DataError(
                f"The training set {design!r} needs images with and without {variable.name}, and "
                "no unlabelled ones."
            )
        ids, clusters = column(table, id), column(table, unit)
        keys = id_keys(ids)
        units = np.where(clusters.isna(), keys, id_keys(clusters))
        order = np.argsort(keys, kind="stable")
        found[design] = Examples(ids.to_numpy()[order], labels[order], units[order])
    return found


def _trainer(model: Embeddings, ids: Array, drawn: Sets, seeds: list[int], learner: Any) -> Trainer:
    test = model.positions(ids)
    units = pd.Index(np.hstack([one.units for own in drawn.values() for one in own]))
    units = units.unique().sort_values()

    def placed(one: Examples) -> Examples:
        places = model.positions(one.places)
        # A path in one table and a file's name in the other can be one image.
        if len(common := np.unique(places[np.isin(places, test)])):
            raise DataError(
                f"The test set overlaps the pool: {listing(model.ids[common], 3)} are in both, "
                "under two spellings. Write the ids in one way, and separate them."
            )
        return Examples(places, one.labels, units.get_indexer(one.units))

    sets = {design: list(map(placed, own)) for design, own in drawn.items()}
    return Trainer(model.vectors, finite(model.vectors[test]), sets, seeds, learner)


def _what_varied(drawn: Sets) -> str:
    kinds: dict[str, list[str]] = {}
    for design, sets in drawn.items():
        fixed = all(np.array_equal(sets[0].places, other.places) for other in sets)
        kind = "one fixed set" if fixed else f"means over {len(sets)} draws"
        kinds.setdefault(kind, []).append(design)
    return "; ".join(f"{kind} ({', '.join(own)})" for kind, own in kinds.items())
