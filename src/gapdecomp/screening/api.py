"""Which of many classes have the images for a decomposition, and what it finds where they do."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array, Seed
from gapdecomp.decomposition.api import decompose
from gapdecomp.decomposition.diagnostics import FEW_TREATED
from gapdecomp.errors import (
    DataError,
    DroppedRowsWarning,
    GapDecompError,
    IdentificationError,
    Remarks,
    quietly,
)
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.jobs import gather
from gapdecomp.inference.seeds import root_seed
from gapdecomp.inputs import arguments, coding
from gapdecomp.inputs.covariates import Covariates, plain_names
from gapdecomp.inputs.frames import as_frame, column, complete_rows, is_missing, per_row
from gapdecomp.inputs.groups import find_sides, ordered_levels
from gapdecomp.results.base import rows_fact
from gapdecomp.screening.result import CELLS, Screen, Screened


def screen(
    data: Any,
    *,
    classes: Any,
    group: str,
    outcomes: Any = None,
    covariates: Any = None,
    cluster: Any = None,
    power: float = 0.8,
    adjust: str = "holm",
    focal: Any = None,
    reference: Any = None,
    min_cell: int = FEW_TREATED,
    accuracy: float = 0.5,
    id: str = "id",
    rng: Seed = 0,
    n_jobs: int | None = None,
    progress: bool = False,
) -> Screen:
    """Say what gap each class could detect, and decompose those that have enough images.

    Parameters
    ----------
    data : pandas, polars or pyarrow table
    classes : names of binary columns
    group : str
        Every level but ``reference`` (the first, by default) is compared with it; or only
        ``focal``.
    outcomes : optional
        One column for all classes, a pattern such as ``"correct_{}"``, a list in the order of
        ``classes``, or a mapping from class to column. A class with no outcome is only counted.
    covariates, cluster, id, rng, n_jobs, progress
        As in ``decompose``. A class is left out of its own list of covariates.
    power : float
        The power at which detectable gaps are stated, for a two-sided 5% test.
    adjust : {"holm", "bh", "none"}
        P-values are adjusted across classes and groups, separately for each term.
    min_cell : int
        A class is too thin if a group has fewer images with it, or without it.
    accuracy : float
        For a class that is not decomposed, detectable gaps assume independent images and this
        accuracy in every cell. The default is the worst case.

    Returns
    -------
    Screen
    """
    arguments.number(power, "power", 0.05, 1)
    arguments.number(accuracy, "accuracy", 0, 1)
    arguments.count(min_cell, "min_cell", low=2)
    arguments.choice(adjust, "adjust", ("holm", "bh", "fdr_bh", "none"))
    frame, remarks, names = as_frame(data), Remarks(), arguments.names(classes)
    codes, levels = ordered_levels(column(frame, group))
    if len(levels) < 2 or not names or group in names:
        raise DataError(
            f"Screening needs two or more levels of {group!r}, and at least one class other than "
            "it."
        )
    one, zero = find_sides(focal, reference, levels, group)
    if isinstance(covariates, str):
        covariates = [covariates]
    if isinstance(covariates, list | tuple):  # names are listed singly, so that one can be left out
        covariates = [
            c
            for item in covariates
            for c in (isinstance(item, str) and plain_names(item, frame)) or [item]
        ]
    missing = {group: codes < 0} | Covariates(
        covariates, frame, id=id, roles={group: "group"}
    ).missing()
    if cluster is not None:
        missing.setdefault("cluster", is_missing(per_row(frame, cluster, "cluster")))
    rows = complete_rows(missing, np.ones(len(frame), bool), remarks)

    measured = _outcomes(outcomes, names)
    work = _Screener(
        frame,
        rows,
        group,
        codes,
        levels,
        zero,
        measured,
        covariates,
        cluster,
        id,
        min_cell,
        accuracy,
        root_seed(rng),
    )
    tasks = [
        (name, g) for name in names for g in range(len(levels)) if g != zero and one in (None, g)
    ]
    findings = gather(work, tasks, n_jobs, label="classes", progress=progress)
    inferred = " (inferred from the order of the levels)" * (focal is None and reference is None)
    result = Screen(
        nobs=len(rows),
        _title=f"Screen of {len(names)} class(es) by {group}",
        _facts={
            "Gap": f"each level of {group} minus level {levels[zero]}{inferred}",
            "Rows": rows_fact(len(rows), len(frame), dropped=len(frame) - len(rows)),
            "Power": f"{power:.0%} for one two-sided 5% test; p-values adjusted by {adjust}",
        },
        _remarks=remarks,
        _findings=tuple(findings),
        _power=power,
        _adjust=adjust,
    )
    remarks.emit()
    return result


def _outcomes(outcomes: Any, classes: list[str]) -> dict[str, str]:
    if outcomes is None:
        return {}
    if isinstance(outcomes, str):
        return {name: outcomes.replace("{}", name) for name in classes}
    if not isinstance(outcomes, Mapping):
        if len(outcomes) != len(classes):
            raise GapDecompError(f"There are {len(outcomes)} outcomes for {len(classes)} classes.")
        return dict(zip(classes, outcomes, strict=True))
    if strangers := [name for name in outcomes if name not in classes]:
        raise GapDecompError(
            f"outcomes names {arguments.listing(strangers)}, not among the classes."
        )
    return dict(outcomes)


def planned_errors(sizes: Array, accuracy: float) -> dict[str, float]:
    """Standard errors when only the cell sizes (by group and class) are known."""
    with np.errstate(divide="ignore"):
        of_mean = accuracy * (1 - accuracy) / sizes
    shares = sizes[:, 1] / np.maximum(sizes.sum(axis=1), 1)
    if not np.isfinite(of_mean).all():
        return {}
    variances = {
        "total": accuracy * (1 - accuracy) * (1 / sizes.sum(axis=1)).sum(),
        "baseline": of_mean[:, 0].sum(),
        # The class's effect is unknown, so this takes the largest that the accuracy allows.
        "prevalence": (shares[1] - shares[0]) ** 2 * of_mean[0].sum()
        + max(accuracy, 1 - accuracy) ** 2 * (shares * (1 - shares) / sizes.sum(axis=1)).sum(),
        "effect": shares[1] ** 2 * of_mean.sum(),
        "recall_gap": of_mean[:, 1].sum(),
    }
    return {term: math.sqrt(variance) for term, variance in variances.items()}


@dataclass(frozen=True, eq=False)
class _Screener:
    frame: pd.DataFrame
    rows: Array
    group: str
    codes: Array
    levels: list[Any]
    reference: int
    outcomes: dict[str, str]
    covariates: Any
    cluster: Any
    id: str
    min_cell: int
    accuracy: float
    seed: np.random.SeedSequence

    def __call__(self, task: tuple[str, int]) -> Screened:
        name, focal = task
        d, outcome = coding.binary(column(self.frame, name))[self.rows], self.outcomes.get(name)
        if outcome is not None:
            d = np.where(
                np.isnan(coding.numbers(column(self.frame, outcome))[self.rows]), np.nan, d
            )
        pair = (self.reference, focal)
        sizes = np.array(
            [[((self.codes[self.rows] == g) & (d == v)).sum() for v in (0, 1)] for g in pair]
        )
        about = {
            "class": name,
            "group": self.levels[focal],
            **dict(zip(CELLS, sizes.ravel().tolist(), strict=True)),
        }
        planned = planned_errors(sizes, self.accuracy)
        if (fewest := int(sizes.min())) < self.min_cell:
            g, v = np.unravel_index(sizes.argmin(), sizes.shape)
            needed = math.ceil(sizes.sum() * self.min_cell / fewest) if fewest else None
            reason = (
                f"{self.group}={self.levels[pair[g]]} has {fewest} image(s) "
                f"{'with' if v else 'without'} it, and needs {self.min_cell - fewest} more"
                + (f" (about {needed:,} images in all, at these rates)" if needed else "")
            )
            return Screened(about, "too thin", reason, needed, planned)
        if outcome is None:
            return Screened(about, "enough images", "", None, planned)
        covariates = self.covariates
        if isinstance(covariates, list | tuple | pd.Index):
            covariates = [c for c in covariates if not (isinstance(c, str) and c == name)]
        try:
            with quietly():
                result = decompose(
                    f"`{outcome}` ~ `{name}` | `{self.group}`",
                    self.frame,
                    covariates=covariates,
                    focal=self.levels[focal],
                    reference=self.levels[self.reference],
                    cluster=self.cluster,
                    id=self.id,
                    rng=self.seed,
                )
        except IdentificationError as error:
            return Screened(about, "not identified", str(error), None, planned)
        estimates: Estimates = result._all.select(
            {**{term: term for term in result.params.index}, "treated:total": "recall_gap"}
        )
        cautions = " ".join(
            str(w) for w in result.warnings if not isinstance(w, DroppedRowsWarning)
        )
        return Screened(about, "decomposed", cautions, None, {}, estimates)
