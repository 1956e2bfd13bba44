"""The entry point of mediation."""

from __future__ import annotations

from typing import Any

import numpy as np

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Seed
from gapdecomp.diagnostics import Cell, thin_cells, unused_options
from gapdecomp.errors import DataError, GapDecompError, ModelWarning, SmallSampleWarning, quoted
from gapdecomp.inference.bootstrap import Bootstrap
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.support import check_support
from gapdecomp.inputs import arguments
from gapdecomp.inputs.formula import parse
from gapdecomp.inputs.frames import as_frame
from gapdecomp.inputs.rows import Group, Rows, prepare
from gapdecomp.mediation import checks, natural_checks
from gapdecomp.mediation.change import Change
from gapdecomp.mediation.fit import COV_TYPES, Chain, PathFit, checked_system
from gapdecomp.mediation.natural_fit import NaturalFit, NaturalModels
from gapdecomp.mediation.natural_result import NaturalMediation
from gapdecomp.mediation.result import Mediation
from gapdecomp.mediation.system import System
from gapdecomp.results.base import inference_fact

LINKS = ("identity", "logit")

_MANY_COVARIATES = 0.1  # columns per row; there, unadjusted errors are 5% too small


def mediate(
    formula: str,
    data: Any,
    *,
    mediator: Any,
    covariates: Any = None,
    focal: Any = None,
    reference: Any = None,
    interaction: bool = False,
    link: str = "identity",
    x_values: tuple[float, float] | None = None,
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

    By default every equation is linear (Baron and Kenny 1986). With ``interaction`` or a logit, the
    parts are natural effects on y's own scale (Imai, Keele and Tingley 2010). Either way, direct +
    indirect = total exactly. The parts are causal only if nothing unmeasured affects two of x, a
    mediator and y.

    Parameters
    ----------
    formula : str
        ``"y ~ x"``.
    data : pandas, polars or pyarrow table
    mediator : str or list of str
        Several act in parallel: none affects another.
    covariates : as in ``decompose``, optional
        They enter every equation. In the linear equations, many levels cost little time.
    focal, reference : optional
        The levels of x to compare, coded 1 and 0. Rows of other levels are set aside. An x with
        three or more categories needs both.
    interaction : bool
        Let y's slope on each mediator change with x.
    link : {"identity", "logit"}
        The model of y. With ``"logit"``, y is 0 or 1 and effects are differences in probability.
        With this or ``interaction``, a binary mediator has a logit too.
    x_values : (float, float), optional
        With either of those, and an x of more than two values: the effects are of moving x from
        the first value to the second. By default, of one unit centred on x's mean.
    weights : column name or array, optional
        Survey weights.
    cluster : column name or array, optional
        The units within which rows may be dependent.
    bootstrap : int
        The number of draws. With 0, errors come from the equations' joint covariance.
    interval : {"percentile", "basic", "normal", "bca"}
    cov_type : {"auto", "nonrobust", "HC0", "HC3"}
        For that covariance, ``steps()`` and ``sobel``. ``"auto"`` is ``"nonrobust"``, or ``"HC0"``
        with weights or a binary mediator or outcome. Natural effects have only robust errors. With
        ``cluster``, errors are clustered.
    id : str
        The column on which Embeddings are joined, and by which two results' rows are matched.
    rng : int, Generator or None
    n_jobs : int, optional
        Workers for the bootstrap, as in joblib. It does not change the result.
    progress : bool
        Show the bootstrap's progress on stderr.

    Returns
    -------
    Mediation

    Raises
    ------
    FormulaError
        If the formula or the covariates cannot be parsed.
    DataError
        If a column is absent or unusable, has two roles, or is not 0 and 1 as a logit's outcome.
    IdentificationError
        If a variable is constant or an exact linear function of the others, the rows are too few,
        x or a mediator separates a logit, or over 10% of the draws fail.
    LimitError
        If the formula, the design matrix or ``bootstrap`` is past a stated limit.
    GapDecompError
        If an option is invalid, or contradicts another.

    References
    ----------
    Baron, R. M. and Kenny, D. A. (1986). The moderator-mediator variable distinction in social
    psychological research. Journal of Personality and Social Psychology 51, 1173-1182.

    Imai, K., Keele, L. and Tingley, D. (2010). A general approach to causal mediation analysis.
    Psychological Methods 15, 309-334.

    Examples
    --------
    >>> import gapdecomp
    >>> card = gapdecomp.datasets.load_card()
    >>> result = gapdecomp.mediate("lwage ~ white", card, mediator="educ")
    >>> result.params.round(3)[["direct", "indirect", "total"]].tolist()
    [0.244, 0.067, 0.311]
    >>> result = gapdecomp.mediate("lwage ~ white", card, mediator="educ", interaction=True)
    >>> result.params.round(3)[["indirect_pure", "indirect_total"]].tolist()
    [0.098, 0.058]
    """
    resampling = Bootstrap.read(bootstrap, interval, rng, n_jobs, progress)
    _check_options(interaction, link, x_values, cov_type)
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
        group=Group(chain.x, focal, reference) if paired else None,
        covariates=covariates,
        weights=weights,
        cluster=cluster,
        id=id,
    )
    remarks.extend(rows.diagnostics)
    if paired:
        rows = rows.with_values(chain.x, rows.group.astype(float))
    rows = _with_weight(rows, remarks)
    if cluster is not None:
        remarks.extend(unused_options({"cov_type": cov_type != "auto"}, "errors are clustered"))

    logit = link == "logit"
    if interaction or logit:
        result = _natural(rows, chain, interaction, logit, x_values, cov_type, resampling, remarks)
    else:
        result = _linear(rows, chain, cov_type, resampling, remarks)
    remarks.emit()
    return result


def _check_options(interaction: Any, link: Any, x_values: Any, cov_type: Any) -> None:
    arguments.choice(cov_type, "cov_type", COV_TYPES)
    arguments.choice(link, "link", LINKS)
    if not isinstance(interaction, bool | np.bool_):
        raise GapDecompError(f"interaction is True or False, not {quoted(interaction)}.")
    if interaction or link == "logit":
        if cov_type == "nonrobust":
            raise GapDecompError(
                "cov_type='nonrobust' is for the linear equations. With an interaction or a "
                "logit, errors are robust: use 'HC0' or 'HC3'."
            )
    elif x_values is not None:
        raise GapDecompError(
            "x_values needs interaction=True or link='logit'. In the linear equations, every unit "
            "of x has the same effect."
        )


def _linear(
    rows: Rows, chain: Chain, cov_type: str, resampling: Bootstrap, remarks: Remarks
) -> Mediation:
    remarks.extend(thin_cells(_cells(rows, chain), chain.y))
    fit = PathFit.of(rows, chain, cov_type, remarks)
    _check_variances(fit, remarks, analytic=not resampling.draws)
    _check_interactions(fit, remarks)
    _check_covariates(fit.system, chain.x, fit.cov_type, remarks, analytic=not resampling.draws)
    estimates = fit.bootstrapped(resampling, remarks) if resampling.draws else fit.analytic()
    facts = _facts(rows, fit.system, "least squares", estimates, fit.cov_type)
    return fit.result(estimates, facts, remarks)


def _cells(rows: Rows, chain: Chain) -> list[Cell]:
    """The rows at each value of x, if it has two."""
    x = rows[chain.x]
    values = np.unique(x)
    if len(values) != 2:
        return [checks.cell(rows, chain.y, "the sample", np.ones(len(rows), bool))]
    contrast = chain.contrast(rows)
    levels = [contrast.reference, contrast.focal] if contrast else [f"{v:g}" for v in values]
    return [
        checks.cell(rows, chain.y, f"{chain.x} = {level}", x == value)
        for level, value in zip(levels, values, strict=True)
    ]


def _natural(
    rows: Rows,
    chain: Chain,
    interaction: bool,
    logit: bool,
    x_values: Any,
    cov_type: str,
    resampling: Bootstrap,
    remarks: Remarks,
) -> Mediation:
    cov_type = "HC3" if cov_type == "HC3" else "HC0"
    system = checked_system(rows, chain, remarks, absorbing=False)
    change = Change.of(rows, chain.x, x_values, remarks)
    models = NaturalModels.of(rows, chain, system, change, interaction=interaction, logit=logit)
    fit = NaturalFit.of(rows, chain, system, models, cov_type)
    natural_checks.check(fit, change, remarks)
    _check_covariates(system, chain.x, cov_type, remarks, analytic=not resampling.draws)
    estimates = fit.bootstrapped(resampling, remarks) if resampling.draws else fit.analytic()
    facts = {"Compared": f"{chain.x} {change}{change.how}"}
    facts |= _facts(rows, system, models.describe(chain), estimates, cov_type)
    return NaturalMediation.of(fit, change, estimates, cov_type, facts, remarks)


def _facts(
    rows: Rows, system: System, models: str, estimates: Estimates, cov_type: str
) -> dict[str, str]:
    analytic = "delta method on the equations' joint covariance"
    if rows.clusters is None:
        analytic += f" ({cov_type})"
    facts = {} if rows.direction is None else {"Gap": str(rows.contrast)}
    facts["Rows"] = rows.describe()
    if rows.weights_name:
        facts["Weights"] = rows.weights_name
    facts["Models"] = f"{models}; {system.covariates} covariate column(s)"
    facts["Inference"] = inference_fact(estimates, analytic, "bootstrap", rows.clustered_by)
    return facts


def _check_covariates(
    system: System, x: str, cov_type: str, remarks: Remarks, *, analytic: bool
) -> None:
    """Many covariates can leave little of x, and few degrees of freedom."""
    if not system.covariates:
        return
    values = system.matrix[:, system.x]
    centred = (values - np.average(values, weights=system.weights)) * system.root
    left = system.fits(system.absorption())[0].pulls[0]
    remarks.extend(check_support(x, centred, left, system.clusters))
    leaves_out = cov_type == "HC3" if system.clusters is None else system.cluster_jackknife
    if analytic and not leaves_out and system.covariates > _MANY_COVARIATES * len(values):
        remarks.warn(
            SmallSampleWarning(
                f"These errors do not allow for fitting {system.covariates:,} covariate columns "
                f"to {len(values):,} rows, and may be too small. Set cov_type='HC3', or use the "
                "bootstrap."
            )
        )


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
                f"natural effects. {checks.FIT_THE_INTERACTION}"
            )
        )


def _with_weight(rows: Rows, remarks: Remarks) -> Rows:
    if rows.weights is None or rows.weights.all():
        return rows
    remarks.note(f"Left out {(rows.weights == 0).sum():,} rows of weight zero.")
    return rows.take(rows.weights > 0)
