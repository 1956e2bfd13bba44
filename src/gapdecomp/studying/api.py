"""The entry point of the whole study."""

from collections.abc import Iterable, Mapping
from functools import partial
from itertools import product
from typing import Any

import numpy as np

from gapdecomp import limits
from gapdecomp._typing import Array
from gapdecomp.constructs.definition import Construct
from gapdecomp.decomposition.sample import MIN_CELL
from gapdecomp.diagnostics import FEW_ROWS, Diagnostic, distinct, issue
from gapdecomp.errors import DataError, counted
from gapdecomp.inference.jobs import gather
from gapdecomp.inputs import arguments
from gapdecomp.inputs.frames import as_frame
from gapdecomp.inputs.rows import Group, Rows, prepare
from gapdecomp.inputs.vectors import Embeddings, vector_rows
from gapdecomp.studying.result import GapStudy
from gapdecomp.studying.trials import ConstructRows, Plan, Trial
from gapdecomp.training.retraining import finite, named_models


def study(
    constructs: Any,
    data: Any,
    embeddings: Embeddings | Mapping[str, Embeddings] | list[Embeddings],
    *,
    group: str,
    captions: Any = None,
    objects: Any = None,
    cluster: Any = None,
    splits: int = 10,
    size: int | None = None,
    min_cell: int = FEW_ROWS,
    focal: Any = None,
    reference: Any = None,
    id: str = "id",
    n_jobs: int | None = None,
    progress: bool = False,
) -> GapStudy:
    """For each construct and model: is there a gap in recall, why, and which training set helps?

    It labels the images, screens the counts, and trains logistic probes on the four designs of
    ``training_sets``. Each estimate is for a probe trained on a fresh set of that design, and its
    error carries the test images, the training images and the splits. The gap in accuracy is
    decomposed as in Yu and Elwert (2025), doi:10.1214/24-AOAS1990.

    Parameters
    ----------
    constructs : one or several of: a Construct, the path of a TOML file, a shipped name
    data : pandas, polars or pyarrow table
    embeddings : Embeddings, or several by name
        They train the probes, and so never label the images.
    captions, objects
        As in ``label``. Give at least one.
    splits : int
        How often the images are halved, by their ids or clusters. Each half supplies a training set
        of each design, or up to four if they are small or the splits few.
    size : int, optional
        The images in a training set. By default 1,000, or as many more as bring 50 with the
        construct; or else the most that a half can supply.
    min_cell : int
        A construct is too thin if a group has fewer images with it, or without it.
    group, focal, reference, cluster, id, n_jobs, progress
        As in ``decompose``.

    Examples
    --------
    >>> import gapdecomp
    >>> df, vectors = gapdecomp.datasets.simulate_cooking(6000, selection=False, vectors=True)
    >>> df["caption"] = df["kind"].astype("string").fillna("something else")
    >>> result = gapdecomp.study("cooking", df, vectors, group="gender", captions="caption")
    >>> result.verdicts()[["construct", "status", "cause"]]
      construct status       cause
    0   cooking    gap  prevalence
    """
    arguments.count(splits, "splits", low=1, high=limits.REPEATS)
    arguments.count(min_cell, "min_cell", low=MIN_CELL)
    if size is not None:
        arguments.count(size, "size", low=4)
    if captions is None and objects is None:
        raise DataError("Give captions or objects, from which to label the constructs.")
    defined, named = _constructs(constructs), named_models(embeddings)
    rows = prepare(as_frame(data), [], group=Group(group, focal, reference), cluster=cluster, id=id)
    models = {name: _located(name, own, rows) for name, own in named.items()}
    labelled = [ConstructRows.of(construct, rows, captions, objects) for construct in defined]
    plans, thin = {}, {}
    for own in labelled:
        if isinstance(plan := own.plan(splits, size, min_cell), Diagnostic):
            thin[own.name, ""] = plan
        else:
            plans[own.name] = plan
            for feature, having in own.features.items():
                if why := own.thin(having):
                    thin[own.name, feature] = why
    keys, work = list(product(plans, models)), partial(_trial, plans, models)
    trials = gather(work, keys, n_jobs, label="constructs and models", progress=progress)
    inference = "errors carry the test images, the draws and the training images (by refits)"
    sources = (n if own.source in (None, n) else f"{n} ({own.source})" for n, own in named.items())
    result = GapStudy(
        nobs=len(rows),
        _title=f"Gaps in recall by {group}, their causes, and what narrows them",
        _facts={
            "Gap": str(rows.contrast),
            "Rows": rows.describe(),
            "Models": ", ".join(sources),
            "Training": f"logistic probes, on both halves of {counted(splits, 'split')}",
            "Inference": ", ".join(filter(None, [inference, rows.clustered_by])),
        },
        diagnosed=distinct(*(own.rows.diagnostics for own in labelled)),
        _contrast=rows.contrast,
        _trials=dict(zip(keys, trials, strict=True)),
        _counts=[count for own in labelled for count in own.counts()],
        _thin=dict(sorted(thin.items(), key=lambda item: bool(item[0][1]))),
    )
    issue(result.diagnosed)
    return result


def _constructs(given: Any) -> list[Construct]:
    """Of a mapping, such as ``Construct.shipped()``, the values."""
    items = given.values() if isinstance(given, Mapping) else given
    items = items if isinstance(items, Iterable) and not isinstance(items, str) else [items]
    found = [item if isinstance(item, Construct) else Construct.load(item) for item in items]
    names = [construct.name for construct in found]
    if not names or len(set(names)) < len(names):
        raise DataError(f"Give one or more constructs with different names, not {names}.")
    return found


def _located(name: str, model: Embeddings, rows: Rows) -> tuple[Array, Array]:
    """A model's vectors, and the place among them of each of the table's rows that is used."""
    places = np.zeros(len(rows.frame), np.intp)
    try:
        places[rows.positions] = vector_rows(model, rows.frame, rows.positions, rows.id)
        finite(model.vectors[places[rows.positions]])
    except DataError as error:
        raise DataError(f"The model {name!r} does not match the table. {error}") from None
    return model.vectors, places


def _trial(
    plans: dict[str, Plan], models: dict[str, tuple[Array, Array]], key: tuple[str, str]
) -> Trial:
    plan, (vectors, places) = plans[key[0]], models[key[1]]
    return plan.trial(vectors[places[plan.positions]])
