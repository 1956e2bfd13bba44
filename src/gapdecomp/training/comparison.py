"""Training a classifier on each design, and comparing them on one test set."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp import limits
from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array, Seed
from gapdecomp.decomposition.fit import Assumption
from gapdecomp.decomposition.wording import assumption
from gapdecomp.errors import DataError, GapDecompError, IdentificationError
from gapdecomp.inference.jobs import child, gather, root_seed
from gapdecomp.inference.learners import check_estimator
from gapdecomp.inputs import arguments, coding
from gapdecomp.inputs.formula import parse
from gapdecomp.inputs.frames import as_frame, column, has_column
from gapdecomp.inputs.rows import Group, Rows, Variable, prepare
from gapdecomp.inputs.vectors import Embeddings
from gapdecomp.training.comparison_result import Comparison
from gapdecomp.training.evaluation import HeldOut, Measured
from gapdecomp.training.features import varies_without
from gapdecomp.training.sets import SHAPE, TrainingSets
from gapdecomp.training.trainer import Draw, Reserved, Trainer, default_classifier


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

    Parameters
    ----------
    sets : TrainingSets, or a mapping of name to training set
        In a mapping, a set is a table or a function from a seed to a table. Differences are from
        ``"random"``, or else from the first.
    embeddings : Embeddings, or several by name
    test : table
        It may share no id, and no ``cluster``, with the pool.
    classifier : scikit-learn estimator, optional
        By default, a logistic probe with C = 1 on standardised vectors.
    covariates, settings, annotations : optional
        For the decomposition of each gap. By default, the features that the designs balance,
        less any that only images of the class have.
    cluster : column name, optional
    repeats : int
        The draws of each design.
    formula : str, optional
        ``"class | group"``. A mapping of sets needs it, and ``TrainingSets`` refuse it.
    untreated : optional
        With a mapping, the level that means "no class", for a class in words.
    id, rng, n_jobs, progress
        As in ``decompose``.

    Returns
    -------
    Comparison

    Raises
    ------
    DataError
        If the test set shares an id or a cluster with a training set, or an image has no vector.
    IdentificationError
        If a group of the test set has too few images with the class, or without it.
    GapDecompError
        If ``formula`` is missing or not needed, or ``classifier`` is not an estimator.

    References
    ----------
    Yu and Elwert (2025), doi:10.1214/24-AOAS1990, for the decomposition of each gap.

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
    frame = as_frame(test, "test")
    remarks = Remarks()
    seed = root_seed(rng)
    models = _models(embeddings)
    classifier = default_classifier() if classifier is None else classifier
    check_estimator(classifier, "classifier", "predict")
    reserved = Reserved.of(frame, id, cluster)
    designs = _designs(sets, formula, untreated, frame, reserved)
    if covariates is None and settings is None and annotations is None:
        covariates = designs.features
    rows = prepare(
        frame,
        [Variable(designs.name, "class", "class", untreated=designs.untreated)],
        group=designs.group,
        covariates=covariates,
        settings=settings,
        annotations=annotations,
        features=True,
        cluster=cluster,
        id=id,
    )
    remarks.extend(rows.diagnostics)
    _check_cells(rows, designs.name)
    remarks.note(assumption(Assumption(bool(rows.covariates), bool(rows.settings)), designs.name))

    ids = rows.column(id).to_numpy()
    trainer = Trainer(
        designs.draws,
        models,
        classifier,
        designs.name,
        designs.untreated,
        id,
        ids,
        reserved,
        child(seed, 1),
    )
    runs = gather(trainer, list(range(repeats)), n_jobs, label="repeats", progress=progress)
    predictions = np.stack(runs, axis=2)  # by model, design, repeat and image
    keys = list(product(models, designs.draws))
    measured = _measure(HeldOut(rows, designs.name, seed), keys, predictions, n_jobs, remarks)
    baseline = "random" if "random" in designs.draws else next(iter(designs.draws))
    result = Comparison(
        nobs=len(rows),
        _title=f"Training sets compared for {designs.name} | {designs.group.name}",
        _facts=_facts(rows, models, repeats),
        diagnosed=remarks,
        _contrast=rows.contrast,
        _baseline=baseline,
        _levels={key: own.with_training_error() for key, own in measured.items()},
        _differences={
            (model, design): (own - measured[model, baseline]).with_training_error()
            for (model, design), own in measured.items()
            if design != baseline
        },
        _ids=ids,
        _member=rows[designs.name],
        _predictions=predictions,
    )
    remarks.emit()
    return result


@dataclass(frozen=True)
class _Designs:
    """How to draw each training set, and the class, groups and features that they are about."""

    draws: dict[str, Draw]
    name: str
    group: Group
    features: list[str]
    untreated: Any


def _designs(
    sets: Any, formula: str | None, untreated: Any, test: pd.DataFrame, reserved: Reserved
) -> _Designs:
    if isinstance(sets, TrainingSets):
        if formula is not None or untreated is not None:
            raise GapDecompError(
                "formula and untreated are for a mapping of training sets; these have theirs."
            )
        source = sets.source
        reserved.check(source.pool)
        member = coding.membership(column(test, source.name), source.untreated)
        present = [name for name in source.features if has_column(test, name)]
        features = [name for name in present if varies_without(column(test, name), member)]
        draws: dict[str, Draw] = {design: partial(sets.draw, design) for design in sets}
        return _Designs(draws, source.name, Group.of(source.contrast), features, source.untreated)
    if formula is None or not isinstance(sets, Mapping) or not sets:
        raise GapDecompError(
            "Give the result of training_sets, or a mapping of tables with formula='class | group'."
        )
    parsed = parse(formula, SHAPE, test.columns)
    draws = {
        str(key): item if callable(item) else partial(_fixed, item) for key, item in sets.items()
    }
    return _Designs(draws, parsed.left[0], Group(parsed.group), [], untreated)


def _fixed(table: Any, _seed: int) -> Any:
    return table


def _models(embeddings: Any) -> dict[str, Embeddings]:
    if isinstance(embeddings, Mapping):
        named = [(str(name), item) for name, item in embeddings.items()]
    else:
        items = embeddings if isinstance(embeddings, list | tuple) else [embeddings]
        named = [(getattr(item, "source", None) or "vectors", item) for item in items]
    if not named or not all(isinstance(item, Embeddings) for _, item in named):
        raise DataError(
            "Vectors must join to two tables by id. Wrap an array as embed.Embeddings(ids, "
            "vectors)."
        )
    models = dict(named)
    if len(models) < len(named):
        raise DataError(
            "Several of the embeddings have one name. Pass a mapping of name to Embeddings."
        )
    return models


def _check_cells(rows: Rows, name: str) -> None:
    for group, label in enumerate(rows.contrast.labels):
        for arm in (1, 0):
            if ((rows.group == group) & (rows[name] == arm)).sum() < 2:
                raise IdentificationError(
                    f"The test set has fewer than two {label} images with {name}={arm}."
                )


def _measure(
    test: HeldOut,
    keys: list[tuple[str, str]],
    predictions: Array,
    n_jobs: int | None,
    remarks: Remarks,
) -> dict[tuple[str, str], Measured]:
    """Every classifier's warnings are about the same test set, so one of each kind is kept."""
    tasks = [by_repeat for by_design in predictions for by_repeat in by_design]
    found = gather(test, tasks, n_jobs, label="designs", progress=False)
    for note in (note for _, own in found for note in own.notes if note.startswith("Column ")):
        remarks.note(note)
    kinds = set()
    for caution in (caution for _, own in found for caution in own.cautions):
        if type(caution) not in kinds:
            kinds.add(type(caution))
            remarks.warn(caution)
    return {key: measured for key, (measured, _) in zip(keys, found, strict=True)}


def _facts(rows: Rows, models: dict[str, Embeddings], repeats: int) -> dict[str, str]:
    inference = f"means over {repeats} training draws; errors carry the draws and the test sample"
    if rows.clustered_by:
        inference += f", {rows.clustered_by}"
    return {
        "Gap": str(rows.contrast),
        "Test set": rows.describe(),
        "Models": ", ".join(models),
        "Inference": inference,
    }
