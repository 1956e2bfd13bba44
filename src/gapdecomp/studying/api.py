"""The entry point of the whole study."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from gapdecomp import limits
from gapdecomp._typing import Array, Seed
from gapdecomp.constructs.definition import Construct
from gapdecomp.decomposition.sample import MIN_CELL
from gapdecomp.diagnostics import FEW_ROWS, Diagnostic, distinct, issue
from gapdecomp.errors import DataError, listing
from gapdecomp.inference.jobs import gather
from gapdecomp.inputs import arguments
from gapdecomp.inputs.frames import as_frame
from gapdecomp.inputs.rows import Group, Rows, prepare
from gapdecomp.inputs.vectors import Embeddings, vector_rows
from gapdecomp.studying.measuring import Tester, Trial
from gapdecomp.studying.planning import ConstructRows, Plan, plan
from gapdecomp.studying.result import GapStudy
from gapdecomp.training.probe import finite, named_models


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
    rng: Seed = 0,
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
        How often the images are halved. Each half supplies one training set of each design, or up
        to four if they are small.
    size : int, optional
        The images in a training set. By default 1,000, or as many more as bring 50 with the
        construct; or else the most that a half can supply.
    min_cell : int
        A construct is too thin if a group has fewer images with it, or without it.
    rng : int, Generator or None
        Has no effect: the splits and the draws follow from the ids or the clusters' labels.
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
    defined = _constructs(constructs)
    rows = prepare(as_frame(data), [], group=Group(group, focal, reference), cluster=cluster, id=id)
    named = named_models(embeddings)
    models = {name: _located(name, own, rows) for name, own in named.items()}
    labelled = [ConstructRows.of(construct, rows, captions, objects) for construct in defined]
    planned = {own.name: plan(own, splits, size, min_cell) for own in labelled}
    plans = {name: own for name, own in planned.items() if isinstance(own, Plan)}
    keys = list(product(plans, models))
    trials = gather(
        _Runner(plans, models), keys, n_jobs, label="constructs and models", progress=progress
    )

    thin = {(name, ""): why for name, why in planned.items() if isinstance(why, Diagnostic)}
    for own in (own for own in labelled if own.name in plans):
        thin |= {(own.name, feature): why for feature, why in own.thin_features().items()}
    inference = "each image's influence in testing and in training, summed over the splits"
    result = GapStudy(
        nobs=len(rows),
        _title=f"Gaps in recall by {group}, their causes, and what narrows them",
        _facts={
            "Gap": str(rows.contrast),
            "Rows": rows.describe(),
            "Models": ", ".join(_described(*item) for item in named.items()),
            "Training": f"logistic probes, on both halves of {splits} split(s)",
            "Inference": ", ".join(filter(None, [inference, rows.clustered_by])),
        },
        diagnosed=distinct(*(own.rows.diagnostics for own in labelled)),
        _contrast=rows.contrast,
        _trials=dict(zip(keys, trials, strict=True)),
        _sizes={name: own.size for name, own in plans.items()},
        _counts=[count for own in labelled for count in own.counts()],
        _thin=thin,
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
        raise DataError(
            f"Give one or more constructs with different names, not [{listing(names)}]."
        )
    return found


def _described(name: str, model: Embeddings) -> str:
    return name if model.source in (None, name) else f"{name} ({model.source})"


def _located(name: str, model: Embeddings, rows: Rows) -> tuple[Array, Array]:
    """A model's vectors, and the place among them of each of the table's rows that is used."""
    places = np.zeros(len(rows.frame), np.intp)
    try:
        places[rows.positions] = vector_rows(model, rows.frame, rows.positions, rows.id)
        finite(model.vectors[places[rows.positions]])
    except DataError as error:
        raise DataError(f"The model {name!r} does not match the table. {error}") from None
    return model.vectors, places


@dataclass(frozen=True, eq=False)
class _Runner:
    plans: dict[str, Plan]
    models: dict[str, tuple[Array, Array]]

    def __call__(self, key: tuple[str, str]) -> Trial:
        own, (vectors, places) = self.plans[key[0]], self.models[key[1]]
        x = vectors[places[own.rows.positions]]
        return Tester(own, x.astype(np.promote_types(x.dtype, np.float32), copy=False)).trial()
