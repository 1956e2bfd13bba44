"""The entry point of mediation."""

from __future__ import annotations

from typing import Any

from gapdecomp._typing import Seed
from gapdecomp.errors import DataError, ModelWarning, Remarks
from gapdecomp.inference.bootstrap import Bootstrap
from gapdecomp.inputs import arguments
from gapdecomp.inputs.formula import parse
from gapdecomp.inputs.frames import as_frame
from gapdecomp.inputs.rows import Group, Rows, prepare
from gapdecomp.inputs.small_samples import Cell, Weighting, warn_of_thin_cells
from gapdecomp.mediation import checks
from gapdecomp.mediation.fit import COV_TYPES, Chain, PathFit
from gapdecomp.mediation.result import Mediation
from gapdecomp.results.base import inference_fact


def mediate(
    formula: str,
    data: Any,
    *,
    mediator: Any,
    covariates: Any = None,
    focal: Any = None,
    reference: Any = None,
    weights: Any = None,
    cluster: Any = None,
    cluster_errors: str = "jackknife",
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
    focal, reference : optional
        The levels of x to compare, coded 1 and 0. Rows of other levels are set aside. An x with
        three or more categories needs both.
    covariates, weights, cluster, cluster_errors, interval, id, rng, n_jobs, progress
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
    resampling = Bootstrap.read(bootstrap, interval, rng, n_jobs, progress)
    arguments.choice(cov_type, "cov_type", COV_TYPES)
    frame = as_frame(data)
    remarks = Remarks()
    parsed = parse(formula, "y ~ x", frame.columns)
    chain = Chain(parsed.right[0], tuple(arguments.names(mediator)), parsed.left[0])
    if not chain.mediators or {chain.x, chain.y} & set(chain.mediators):
        raise DataError(f"Name at least one mediator other than {chain.x!r} and {chain.y!r}.")
    paired = focal is not None or reference is not None
    rows = prepare(
        frame,
        chain.variables[1:] if paired else chain.variables,
        remarks,
        group=Group(chain.x, focal, reference) if paired else None,
        covariates=covariates,
        weights=weights,
        cluster=cluster,
        cluster_errors=cluster_errors,
        id=id,
    )
    if paired:
        rows = rows.with_values(chain.x, rows.group.astype(float))
    rows = _with_weight(rows, remarks)
    weighting = None if rows.weights is None else Weighting(rows.weights)
    warn_of_thin_cells([Cell("the sample", rows[chain.y], weighting=weighting)], chain.y, remarks)
    if cluster is not None:
        arguments.warn_unused({"cov_type": cov_type != "auto"}, "errors are clustered", remarks)

    fit = PathFit.of(rows, chain, cov_type, remarks)
    _check_variances(fit, remarks, analytic=not resampling.draws)
    _check_interactions(fit, remarks)
    estimates = fit.bootstrapped(resampling, remarks) if resampling.draws else fit.analytic()
    analytic = "delta method on the equations' joint covariance"
    if cluster is None:
        analytic += f" ({fit.cov_type})"
    facts = {"Gap": str(rows.contrast)} if paired else {}
    facts["Rows"] = rows.describe()
    if rows.weights_name:
        facts["Weights"] = rows.weights_name
    facts["Models"] = f"least squares; {fit.system.x - 1} covariate column(s)"
    facts["Inference"] = inference_fact(estimates, analytic, "bootstrap", rows.clustered_by)
    result = fit.result(estimates, facts, remarks)
    remarks.emit()
    return result


def _check_variances(fit: PathFit, remarks: Remarks, *, analytic: bool) -> None:
    classical = fit.cov_type == "nonrobust" and fit.system.clusters is None
    if not (classical and checks.unequal_variances(fit.system)):
        return
    cause = f"The residuals' variance changes with {fit.chain.x} or a mediator, so the classical"
    if analytic:
        remarks.warn(
            ModelWarning(f"{cause} errors are too small. Set cov_type='HC3', or use the bootstrap.")
        )
    else:
        remarks.note(f"{cause} errors of steps() and sobel are too small. Set cov_type='HC3'.")


def _check_interactions(fit: PathFit, remarks: Remarks) -> None:
    chain = fit.chain
    if found := [chain.mediators[k] for k in checks.interacting(fit.system)]:
        remarks.warn(
            ModelWarning(
                f"The slope of {chain.y} on {' and '.join(found)} changes with {chain.x}, which "
                "these equations ignore. 'total' holds, but 'direct' and 'indirect' are not the "
                "natural effects. Fit the interaction, with statsmodels' Mediation or, for a "
                "binary mediator and two groups, with decompose."
            )
        )


def _with_weight(rows: Rows, remarks: Remarks) -> Rows:
    if rows.weights is None or rows.weights.all():
        return rows
    remarks.note(f"Left out {(rows.weights == 0).sum():,} rows of weight zero.")
    return rows.take(rows.weights > 0)
