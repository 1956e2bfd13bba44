"""Training a classifier on each design, and comparing them on one test set."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp import limits
from gapdecomp._typing import Array, Seed
from gapdecomp.errors import DataError, GapDecompError, IdentificationError, Remarks
from gapdecomp.inference.jobs import gather
from gapdecomp.inference.learners import check_estimator, fit_clone
from gapdecomp.inference.seeds import child, root_seed, stream
from gapdecomp.inputs import arguments, coding
from gapdecomp.inputs.covariates import Covariates
from gapdecomp.inputs.formula import parse
from gapdecomp.inputs.frames import as_frame, column, complete_rows, is_missing
from gapdecomp.inputs.groups import two_groups
from gapdecomp.inputs.vectors import Embeddings, id_text
from gapdecomp.results.base import rows_fact
from gapdecomp.training.comparison_result import Comparison
from gapdecomp.training.evaluation import HeldOut
from gapdecomp.training.sets import SHAPE, TrainingSets

Draw = Callable[[int], Any]


def compare_training(
    sets: TrainingSets | Mapping[str, Any],
    embeddings: Embeddings | Mapping[str, Embeddings] | list[Embeddings],
    *,
    test: Any,
    classifier: Any = None,
    covariates: Any = None,
    cluster: str | None = None,
    repeats: int = 20,
    formula: str | None = None,
    id: str = "id",
    rng: Seed = 0,
    n_jobs: int | None = None,
    progress: bool = False,
) -> Comparison:
    """Train a classifier on repeated draws of each design, and measure its gaps on a test set.

    Parameters
    ----------
    sets : TrainingSets, or a mapping of name to training set
        In a mapping, a set is a table or a function from a seed to a table, and ``formula``
        (``"class | group"``) is needed. Differences are from ``"random"``, or else from the first.
    embeddings : Embeddings, or several by name
    test : table
        It may share no id, and no ``cluster``, with the pool.
    classifier : scikit-learn estimator, optional
        By default, a logistic probe with C = 1 on standardised vectors.
    covariates : optional
        For the decomposition of each gap. By default, the features that the designs balance.
    cluster : column name, optional
    repeats : int
    id, rng, n_jobs, progress
        As in ``decompose``.

    Returns
    -------
    Comparison
    """
    arguments.count(repeats, "repeats", low=2, high=limits.REPEATS)
    frame, remarks, seed, models = (
        as_frame(test, "test"),
        Remarks(),
        root_seed(rng),
        _models(embeddings),
    )
    if classifier is None:
        from sklearn.linear_model import LogisticRegression
        from sklearn.pipeline import make_pipeline
        from sklearn.preprocessing import StandardScaler

        classifier = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
    check_estimator(classifier, "classifier", "predict")
    draws: dict[str, Draw]
    if isinstance(sets, TrainingSets):
        if formula is not None:
            raise GapDecompError(
                "formula is for a mapping of training sets; these already have theirs."
            )
        name, group, sides = (
            sets._class,
            sets._contrast.column,
            (sets._contrast.focal, sets._contrast.reference),
        )
        draws = {design: partial(sets.draw, design) for design in sets}
        check_apart(sets._pool, frame, id, cluster)
        if covariates is None:  # a subtype, which only class images have, is no covariate
            covariates = [
                c
                for c in sets._columns
                if c in frame
                and not is_missing(frame[c])[coding.binary(column(frame, name)) == 0].all()
            ]
    elif formula is None or not isinstance(sets, Mapping) or not sets:
        raise GapDecompError(
            "Give the result of training_sets, or a mapping of tables with formula='class | group'."
        )
    else:
        parsed, sides = parse(formula, SHAPE, frame.columns), (None, None)
        name, group = parsed.left[0], parsed.group
        draws = {
            str(key): item if callable(item) else partial(_fixed, item)
            for key, item in sets.items()
        }
    held = _test_set(frame, name, group, sides, covariates, cluster, id, child(seed, 0), remarks)

    work = _Trainer(draws, models, classifier, held, cluster, child(seed, 1))
    runs = gather(work, list(range(repeats)), n_jobs, label="repeats", progress=progress)
    predictions, values = (
        np.stack(part, axis=2) for part in zip(*runs, strict=True)
    )  # model, design, repeat
    baseline = list(draws).index("random") if "random" in draws else 0
    correct, levels, differences = (predictions == held.member).mean(axis=2), {}, {}
    for m, model in enumerate(models):
        for j, design in enumerate(draws):
            _, variances, cautions = held.measure(correct[m, j])
            levels[model, design] = held.combine(values[m, j], variances)
            for caution in cautions:
                remarks.warn(caution)
            if j != baseline:
                variances = held.measure(correct[m, j] - correct[m, baseline], difference=True)[1]
                differences[model, design] = held.combine(
                    values[m, j] - values[m, baseline], variances
                )
    if covariates is None or not len(covariates):
        remarks.note("With no covariates, selection is zero by assumption.")
    result = Comparison(
        nobs=len(held.frame),
        _title=f"Training sets compared for {name} | {group}",
        _facts={
            "Gap": str(held.contrast),
            "Test set": rows_fact(
                len(held.frame), len(frame), left_out=len(frame) - len(held.frame)
            ),
            "Models": ", ".join(models),
            "Inference": (
                f"means over {repeats} training draws; errors carry the draws and the test sample"
            )
            + f", clustered by {cluster}" * bool(cluster),
        },
        _remarks=remarks,
        _contrast=held.contrast,
        _baseline=list(draws)[baseline],
        _levels=levels,
        _differences=differences,
        _ids=column(held.frame, id).to_numpy(),
        _member=held.member,
        _predictions=predictions,
    )
    remarks.emit()
    return result


def _fixed(table: Any, _seed: int) -> Any:
    return table


def _models(embeddings: Any) -> dict[str, Embeddings]:
    items = (
        list(embeddings.values())
        if isinstance(embeddings, Mapping)
        else embeddings
        if isinstance(embeddings, list | tuple)
        else [embeddings]
    )
    if not items or not all(isinstance(item, Embeddings) for item in items):
        raise DataError(
            "Vectors must join to two tables by id. Wrap an array as embed.Embeddings(ids, "
            "vectors)."
        )
    names = (
        list(map(str, embeddings))
        if isinstance(embeddings, Mapping)
        else [item.model or "vectors" for item in items]
    )
    if len(set(names)) < len(names):
        raise DataError(
            "Several of the embeddings have one name. Pass a mapping of name to Embeddings."
        )
    return dict(zip(names, items, strict=True))


def check_apart(pool: pd.DataFrame, test: pd.DataFrame, id: str, cluster: str | None) -> None:
    """Refuse a test set that shares an image or a cluster with what is trained on."""
    if cluster is not None and not isinstance(cluster, str):
        raise GapDecompError("cluster must name a column of both the pool and the test set.")
    for key in (id, cluster) if cluster else (id,):
        ours, theirs = (set(id_text(column(table, key).dropna())) for table in (pool, test))
        if common := sorted(ours & theirs):
            raise DataError(
                f"The test set overlaps the pool: they share {len(common):,} value(s) of {key!r} "
                f"({arguments.listing(common, 3)}). Separate them first, with split(..., "
                "cluster=...)."
            )


def _test_set(
    frame: pd.DataFrame,
    name: str,
    group: str,
    sides: tuple[Any, Any],
    covariates: Any,
    cluster: str | None,
    id: str,
    seed: np.random.SeedSequence,
    remarks: Remarks,
) -> HeldOut:
    contrast, groups, eligible = two_groups(column(frame, group), *sides, remarks)
    member = coding.binary(column(frame, name))
    missing = {group: np.isnan(groups), name: np.isnan(member)}
    missing |= Covariates(covariates, frame, id=id, roles={name: "class", group: "group"}).missing()
    if cluster:
        missing.setdefault(cluster, is_missing(column(frame, cluster)))
    rows = complete_rows(missing, eligible, remarks)
    for g, label in enumerate(contrast.labels):
        for d in (1, 0):
            if ((groups[rows] == g) & (member[rows] == d)).sum() < 2:
                raise IdentificationError(
                    f"The test set has fewer than two {label} images with {name}={d}."
                )
    if hasattr(covariates, "shape") and len(covariates) == len(frame):
        covariates = covariates.iloc[rows] if hasattr(covariates, "iloc") else covariates[rows]
    clusters = coding.cluster_codes(column(frame, cluster).iloc[rows], remarks) if cluster else None
    return HeldOut(
        frame.iloc[rows], name, contrast, member[rows], groups[rows], clusters, covariates, id, seed
    )


@dataclass(frozen=True, eq=False)
class _Trainer:
    draws: dict[str, Draw]
    models: dict[str, Embeddings]
    classifier: Any
    test: HeldOut
    cluster: str | None
    seed: np.random.SeedSequence

    def __call__(self, repeat: int) -> tuple[Array, Array]:
        """By model and design: the predictions, and the measures."""
        test, state = self.test, int(stream(self.seed, repeat).integers(2**31))
        tables = [as_frame(draw(state), design) for design, draw in self.draws.items()]
        for design, table in zip(self.draws, tables, strict=True):
            check_apart(table, test.frame, test.id, self.cluster)
            if set(coding.binary(column(table, test.name))) != {0, 1}:
                raise DataError(
                    f"The training set {design!r} needs images with and without {test.name}, and "
                    "no unlabelled ones."
                )
        predictions = np.empty((len(self.models), len(tables), len(test.frame)), bool)
        for out, vectors in zip(predictions, self.models.values(), strict=True):
            held = vectors.align(column(test.frame, test.id))
            for row, table in zip(out, tables, strict=True):
                x, y = (
                    vectors.align(column(table, test.id)),
                    coding.binary(column(table, test.name)),
                )
                if not (np.isfinite(x).all() and np.isfinite(held).all()):
                    raise DataError(
                        "Some vectors are not finite. Embed those images again, or drop them."
                    )
                row[:] = fit_clone(self.classifier, x, y, None, state).predict(held) > 0.5
        return predictions, np.array(
            [
                [test.measure((p == test.member).astype(float))[0] for p in own]
                for own in predictions
            ]
        )
