"""The entry point of the decomposition."""

from __future__ import annotations

from typing import Any

import numpy as np

from gapdecomp._typing import Seed
from gapdecomp.decomposition import uncertainty, wording
from gapdecomp.decomposition.diagnostics import diagnose
from gapdecomp.decomposition.drivers import attribute
from gapdecomp.decomposition.options import Options
from gapdecomp.decomposition.result import Decomposition
from gapdecomp.decomposition.sample import Sample, read_sample
from gapdecomp.errors import Remarks
from gapdecomp.inference.bootstrap import check_options
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.seeds import child, root_seed
from gapdecomp.inputs import arguments
from gapdecomp.inputs.coding import is_binary
from gapdecomp.inputs.frames import as_frame
from gapdecomp.results.base import grouped_rows_fact, inference_fact


def decompose(
    formula: str,
    data: Any,
    *,
    covariates: Any = None,
    focal: Any = None,
    reference: Any = None,
    id: str = "id",
    untreated_outcome: float | None = None,
    subtypes: Any = None,
    conditional_on: Any = None,
    method: str = "crossfit",
    outcome_model: Any = None,
    propensity_model: Any = None,
    nuisance: Any = None,
    folds: int = 5,
    repeats: int = 1,
    weights: Any = None,
    cluster: Any = None,
    trim: float | tuple[float, float] = 0.0,
    clip: float | str = "auto",
    bootstrap: int = 0,
    interval: str = "percentile",
    refit: bool | str = "auto",
    rng: Seed = 0,
    n_jobs: int | None = None,
    progress: bool = False,
) -> Decomposition:
    """Split a group gap in an outcome into baseline, prevalence, effect and selection.

    This is the causal decomposition of Yu and Elwert (2025), doi:10.1214/24-AOAS1990. It assumes
    that, given the group and the covariates, having the treatment is unrelated to the outcomes a
    row would have with and without it, and that every row could have had either.

    Parameters
    ----------
    formula : str
        ``"outcome ~ treatment | group"``. The bar introduces the group, not fixed effects.
    data : pandas, polars or pyarrow table
    covariates : names, formula right-hand side, DataFrame, 2-D array or Embeddings, optional
        What else the image shows. A list may mix these forms. Embeddings join on ``data[id]``;
        arrays match by position.
    focal, reference : optional
        The levels to compare; every gap is focal minus reference. With two levels the reference
        defaults to the first in sorted or categorical order.
    id : str
        The column on which Embeddings are joined.
    untreated_outcome : float, optional
        Fix the outcome of untreated rows at this value, which leaves three components.
    subtypes : column name or array, optional
        Kinds of the class, for ``by_subtype()``. Treated rows without one form a kind.
    conditional_on : like ``covariates``, optional
        A few variables to hold fixed. Adds the ``distribution`` component.
    method : {"crossfit", "parametric"}
        Cross-fitted ridge models with group-specific slopes, or cdgd's in-sample models.
    outcome_model, propensity_model : scikit-learn estimators, optional
        Cross-fitted in place of the ridge models, on the group, the standardised covariates and
        their products.
    nuisance : DataFrame, optional
        Your own predictions by row, in the columns ``propensity``, ``untreated`` and ``treated``.
    folds, repeats : int
        Cross-fitting folds, and how many splits to average over.
    weights, cluster : column name or array, optional
        Survey weights, and the units within which rows may be dependent.
    trim : float or pair of floats
        Leave out rows whose propensity is nearer than this to 0 or 1; that changes ``total`` too.
        With ``conditional_on`` it also applies to the probability of being in the focal group,
        for which a pair gives a separate threshold.
    clip : float or "auto"
        Keep cross-fitted propensities this far from 0 and 1. ``"auto"`` is 0.01, or less for a
        rare class.
    bootstrap : int
        The number of draws; 0 gives analytic errors.
    interval : {"percentile", "basic", "normal", "bca"}
    refit : bool or "auto"
        Refit the models in every draw, or (False) perturb the influence functions. ``"auto"``
        refits the built-in models, up to 200 covariate columns.
    rng : int, Generator or None
    n_jobs : int, optional
        Workers for the bootstrap, as in joblib. It does not change the result.
    progress : bool
        Show the bootstrap's progress on stderr.

    Returns
    -------
    Decomposition

    Examples
    --------
    >>> import gapdecomp
    >>> df = gapdecomp.datasets.simulate_cooking(20_000)
    >>> result = gapdecomp.decompose("correct ~ cooking | gender", df, covariates=["outdoors"])
    >>> list(result.params.index)
    ['total', 'baseline', 'prevalence', 'effect', 'selection']
    """
    options = Options(
        method, outcome_model, propensity_model, nuisance, folds, repeats, trim, clip, refit
    )
    draws, seed = check_options(bootstrap, interval, n_jobs), root_seed(rng)
    if untreated_outcome is not None:
        value = int(untreated_outcome) if isinstance(untreated_outcome, bool) else untreated_outcome
        untreated_outcome = arguments.number(value, "untreated_outcome")
    frame, remarks = as_frame(data), Remarks()
    sample = read_sample(
        formula,
        frame,
        remarks,
        covariates=covariates,
        conditional_on=conditional_on,
        focal=focal,
        reference=reference,
        id=id,
        untreated_outcome=untreated_outcome,
        subtypes=subtypes,
        weights=weights,
        cluster=cluster,
    )
    estimator, models = options.build(sample, frame, child(seed, 0))
    with np.errstate(all="ignore"):  # a failed fit is NaN, which fit() turns into an error
        fit = estimator.fit()
    diagnostics = diagnose(sample, fit, estimator.clip, remarks)
    if draws:
        estimates = uncertainty.bootstrapped(
            estimator,
            fit,
            remarks,
            draws=draws,
            interval=interval,
            refit=options.refits(sample),
            seed=child(seed, 1),
            n_jobs=n_jobs,
            progress=progress,
        )
    else:
        estimates = uncertainty.analytic(estimator, fit)[0]

    names, used = sample.names, int(fit.kept.sum())
    _explain(sample, estimates, remarks, untreated_outcome is not None, nuisance is not None, used)
    terms = ["total", "baseline", "prevalence", "effect", "selection"] + ["distribution"] * bool(
        names.conditions
    )
    if untreated_outcome is not None:
        terms.remove("baseline")
    scheme = "refitting bootstrap" if options.refits(sample) else "multiplier bootstrap"
    facts = {
        "Gap": str(names.contrast),
        "Rows": grouped_rows_fact(used, sample.eligible, len(sample) - used),
        **({"Weights": names.weights} if names.weights else {}),
        "Models": models,
        "Inference": inference_fact(estimates, "influence functions", scheme, names.cluster),
    }
    covariances = estimates.select(["covariance:0", "covariance:1"]).values
    result = Decomposition(
        nobs=used,
        _title=f"Decomposition of {names.outcome} ~ {names.treatment} | {names.contrast.column}",
        _facts=facts,
        _remarks=remarks,
        _estimates=estimates.select(terms),
        _names=names,
        _all=estimates,
        _treated=sample.settings,
        _treated_outcome=sample.outcome[sample.treatment == 1],
        _diagnostics=diagnostics,
        _drivers=attribute(sample, fit, covariances) if sample.covariates.names else None,
    )
    remarks.emit()
    return result


def _explain(
    sample: Sample, estimates: Estimates, remarks: Remarks, fixed: bool, supplied: bool, used: int
) -> None:
    """Note what a reader could not tell from the numbers alone."""
    names = sample.names
    if note := wording.baseline_note(
        names, sample.untreated_value, fixed, is_binary(sample.outcome)
    ):
        remarks.note(note)
    held = 0 if sample.conditions is None else len(sample.conditions.names)
    if not supplied and len(sample.covariates.names) <= held:
        remarks.note(wording.selection_note(names))
    if used < len(sample):
        remarks.note("Every term, total included, describes the rows left after trimming.")
    for k, kind in enumerate(names.kinds):
        for g, label in enumerate(names.contrast.labels):
            if estimates.select([f"share:{k}:{g}"]).values[0] == 0:
                remarks.note(
                    f"{label} has no rows of the subtype {kind}, so by_subtype() counts all that "
                    "it contributes as composition."
                )
