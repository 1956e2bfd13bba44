"""The entry point of mediation."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array, Seed
from gapdecomp.errors import DataError, IdentificationError, Remarks
from gapdecomp.inference import influence
from gapdecomp.inference.bootstrap import Resampler, check_options, replicate
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.linear import independent
from gapdecomp.inference.redundancy import usable_columns
from gapdecomp.inference.seeds import root_seed
from gapdecomp.inputs import arguments, coding
from gapdecomp.inputs.covariates import Covariates
from gapdecomp.inputs.formula import parse
from gapdecomp.inputs.frames import as_frame, column, complete_rows, is_missing, per_row
from gapdecomp.inputs.groups import ordered_levels, two_groups
from gapdecomp.mediation.result import Mediation
from gapdecomp.mediation.system import System, effects, term_names
from gapdecomp.results.base import inference_fact, rows_fact


def mediate(
    formula: str,
    data: Any,
    *,
    mediator: Any,
    covariates: Any = None,
    weights: Any = None,
    cluster: Any = None,
    bootstrap: int = 1000,
    interval: str = "percentile",
    cov_type: str = "auto",
    id: str = "id",
    rng: Seed = 0,
    n_jobs: int | None = None,
    progress: bool = False,
) -> Mediation:
    """Split the effect of x on y into a direct part and a part through one or more mediators.

    Every equation is linear (Baron and Kenny 1986), so direct + indirect = total exactly. Several
    mediators act in parallel: none affects another.

    Parameters
    ----------
    formula : str
        ``"y ~ x"``.
    data : pandas, polars or pyarrow table
    mediator : str or list of str
    covariates, weights, cluster, interval, id, rng, n_jobs, progress
        As in ``decompose``. Covariates enter every equation.
    bootstrap : int
        The number of draws. With 0, errors come from the equations' joint covariance.
    cov_type : {"auto", "nonrobust", "HC0", "HC3"}
        For that covariance, ``steps()`` and ``sobel``. ``"auto"`` is ``"nonrobust"``, or ``"HC0"``
        with weights or a binary mediator or outcome. With ``cluster``, errors are clustered.

    Returns
    -------
    Mediation

    Examples
    --------
    >>> import gapdecomp
    >>> card = gapdecomp.datasets.load_card()
    >>> gapdecomp.mediate("lwage ~ white", card, mediator="educ").params.round(3)["total"].item()
    0.311
    """
    draws, seed = check_options(bootstrap, interval, n_jobs), root_seed(rng)
    arguments.choice(cov_type, "cov_type", ("auto", "nonrobust", "HC0", "HC3"))
    frame, remarks = as_frame(data), Remarks()
    parsed = parse(formula, "y ~ x", frame.columns)
    y, x, mediators = parsed.left[0], parsed.right[0], tuple(arguments.names(mediator))
    if not mediators or {x, y} & set(mediators):
        raise DataError(f"Name at least one mediator other than {x!r} and {y!r}.")
    roles = {x: "predictor", **dict.fromkeys(mediators, "mediator"), y: "outcome"}
    units = None if cluster is None else per_row(frame, cluster, "cluster")
    survey = None if weights is None else per_row(frame, weights, "weights")
    system = _read(
        frame, roles, Covariates(covariates, frame, id=id, roles=roles), survey, units, remarks
    )

    columns = zip([*mediators, y], system.matrix[:, system.x + 1 :].T, strict=True)
    if binary := [name for name, values in columns if len(np.unique(values)) == 2]:
        remarks.note(
            f"Binary variables ({', '.join(binary)}) are fitted linearly, so that direct + "
            "indirect = total; effects on them are changes in probability."
        )
    if cov_type == "auto":
        cov_type = "HC0" if binary or survey is not None else "nonrobust"
    values, jacobian = influence.linearise(
        effects, system.paths(np.ones((1, len(system.matrix))))[0]
    )
    names = term_names(mediators)
    no_total = (
        abs(values[-2]) <= 1e-12 * system.matrix[:, -1].std() / system.matrix[:, system.x].std()
    )
    jacobian[-1] = 0 if no_total else jacobian[-1]
    if draws:
        replicates = replicate(
            system,
            Resampler(len(system.matrix), system.clusters),
            draws,
            seed,
            remarks,
            required=len(names) - 1,
            cause=f"{x} or a mediator did not vary",
            n_jobs=n_jobs,
            progress=progress,
        )
        speed = (
            influence.acceleration(system.influence(), jacobian, system.clusters)
            if interval == "bca"
            else None
        )
        df = np.inf if system.clusters is None else system.clusters.max() - 1.0
        estimates = Estimates(names, values, np.empty(0), df).with_draws(
            replicates, interval, speed
        )
        if not no_total:
            estimates = estimates.as_ratio("proportion_mediated", replicates[:, -2], remarks)
    else:
        covariance, df = system.joint_covariance(cov_type)
        estimates = Estimates(names, values, jacobian @ covariance @ jacobian.T, df)

    used, clustered = len(system.matrix), None if units is None else str(units.name)
    analytic = "delta method on the equations' joint covariance" + (
        "" if clustered else f" ({cov_type})"
    )
    result = Mediation(
        nobs=used,
        _title=f"Mediation of {y} ~ {x} through {', '.join(mediators)}",
        _facts={
            "Rows": rows_fact(used, len(frame), dropped=len(frame) - used),
            **({} if survey is None else {"Weights": str(survey.name)}),
            "Models": f"least squares; {system.x - 1} covariate column(s)",
            "Inference": inference_fact(estimates, analytic, "bootstrap", clustered),
        },
        _remarks=remarks,
        _estimates=estimates.select(names[:-1]) if no_total else estimates,
        _system=system,
        _x=x,
        _y=y,
        _mediators=mediators,
        _cov_type=cov_type,
    )
    remarks.emit()
    return result


def _variable(values: pd.Series, remarks: Remarks) -> Array:
    """Numbers, or 0/1 for a column of two words."""
    if not pd.api.types.is_numeric_dtype(values):
        levels = ordered_levels(values)[1]
        if len(levels) == 2 and np.isnan([coding.as_number(level) for level in levels]).all():
            contrast, coded, _ = two_groups(values, None, None, remarks)
            remarks.note(
                f"{values.name} is coded 1 for {contrast.focal} and 0 for {contrast.reference}."
            )
            return coded
    return coding.measure(values, remarks)


def _read(
    frame: pd.DataFrame,
    roles: dict[str, str],
    covariates: Covariates,
    survey: pd.Series | None,
    units: pd.Series | None,
    remarks: Remarks,
) -> System:
    values = {name: _variable(column(frame, name), remarks) for name in roles}
    missing = {name: np.isnan(v) for name, v in values.items()} | covariates.missing()
    if units is not None:
        missing.setdefault(str(units.name), is_missing(units))
    rows = complete_rows(missing, np.ones(len(frame), bool), remarks)
    weights = None if survey is None else coding.sampling_weights(survey.iloc[rows])
    if weights is not None and not weights.all():
        remarks.note(f"Left out {(weights == 0).sum():,} rows of weight zero.")
        rows, weights = rows[weights > 0], weights[weights > 0]
    for name, role in roles.items():
        if np.ptp(values[name][rows]) == 0:
            raise IdentificationError(
                f"The {role} {name!r} is constant, so it has no effect to estimate."
            )
    centred = {
        f"{role} {name!r}": values[name][rows] - values[name][rows].mean()
        for name, role in roles.items()
    }
    matrix = covariates.matrix(rows)
    matrix = matrix.select(
        usable_columns(matrix, matrix.values.T @ matrix.values, centred, remarks)
    )
    full = np.column_stack([matrix.values, *centred.values()])
    if len(rows) <= full.shape[1]:
        raise IdentificationError(
            f"{len(rows)} rows are too few for {full.shape[1] - 1} coefficients."
        )
    for name, distinct in zip(centred, independent(full.T @ full)[-len(roles) :], strict=True):
        if not distinct:
            raise IdentificationError(
                f"The {name} is an exact linear function of the other variables, so the paths "
                "cannot be estimated. Remove the redundant variable."
            )
    clusters = None if units is None else coding.cluster_codes(units.iloc[rows], remarks)
    return System(full, len(roles) - 2, weights, clusters)
