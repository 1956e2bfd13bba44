"""The entry point of the equivalence audit."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Array, Seed
from gapdecomp.auditing import comparisons
from gapdecomp.auditing.exclusion import compare_unlabelled
from gapdecomp.auditing.resampling import ResampledTerms
from gapdecomp.auditing.result import Audit, Finding
from gapdecomp.errors import GapDecompError, IdentificationError, Remarks
from gapdecomp.inference import influence
from gapdecomp.inference.bootstrap import Resampler, check_options, replicate
from gapdecomp.inference.estimates import Estimates, adjust_p_values
from gapdecomp.inference.redundancy import usable_columns
from gapdecomp.inference.seeds import root_seed
from gapdecomp.inputs import arguments, coding
from gapdecomp.inputs.covariates import Covariates
from gapdecomp.inputs.formula import parse
from gapdecomp.inputs.frames import as_frame, column, complete_rows, factorize, is_missing, per_row
from gapdecomp.inputs.groups import Contrast, two_groups
from gapdecomp.results.base import grouped_rows_fact


def audit(
    formula: str,
    data: Any,
    *,
    covariates: Any = None,
    absorb: Any = None,
    focal: Any = None,
    reference: Any = None,
    margin_sd: float | None = None,
    margin: float | tuple[float, float] | None = None,
    equal_var: bool = False,
    cluster: Any = None,
    bootstrap: int = 0,
    interval: str = "percentile",
    id: str = "id",
    rng: Seed = 0,
    n_jobs: int | None = None,
    progress: bool = False,
) -> Audit:
    """Test whether a score differs between two groups, and whether it is equivalent.

    "Not significant" is not "no gap": equivalence is shown by two one-sided tests (TOST) against
    a margin, which should be chosen before looking at the data.

    Parameters
    ----------
    formula : str
        ``"score | group"``, or ``"s1 + s2 | group"`` for several with Holm-adjusted p-values.
    data : pandas, polars or pyarrow table
    covariates : as in ``decompose``, optional
        Adds a least-squares adjusted difference with HC3 errors.
    absorb : column name or names, optional
        Many-level fixed effects for the adjusted difference.
    margin_sd, margin : optional
        The margin in pooled SDs, or in score units (one number, or a low and a high bound). Give
        at most one; the default is 0.25 SD.
    equal_var : bool
        Pool the variances, in place of Welch's test.
    bootstrap : int
        Draws for the intervals of ``tidy()``. The tests stay analytic.
    focal, reference, cluster, interval, id, rng, n_jobs, progress
        As in ``decompose``.

    Returns
    -------
    Audit

    Examples
    --------
    >>> import gapdecomp
    >>> gapdecomp.audit("lwage | white", gapdecomp.datasets.load_card()).verdict
    'different'
    """
    draws, seed, bounds = (
        check_options(bootstrap, interval, n_jobs),
        root_seed(rng),
        _margin(margin, margin_sd),
    )
    if equal_var and cluster is not None:
        raise GapDecompError(
            "equal_var cannot be combined with cluster, whose errors assume no common variance."
        )
    frame, remarks = as_frame(data), Remarks()
    parsed = parse(formula, "score + score | group", frame.columns)
    contrast, group, eligible = two_groups(column(frame, parsed.group), focal, reference, remarks)
    scores = {name: coding.measure(column(frame, name), remarks) for name in parsed.left}
    controls = Covariates(
        covariates, frame, id=id, roles={**dict.fromkeys(scores, "score"), parsed.group: "group"}
    )
    factors = [column(frame, name) for name in arguments.names(() if absorb is None else absorb)]
    units = [] if cluster is None else [per_row(frame, cluster, "cluster")]
    missing = {parsed.group: np.isnan(group), **{name: np.isnan(y) for name, y in scores.items()}}
    missing = (
        controls.missing() | {str(s.name): is_missing(s) for s in (*factors, *units)} | missing
    )
    rows = complete_rows(missing, eligible, remarks)
    described = {name: pd.Series(y, name=name) for name, y in scores.items()} | controls.variables
    unlabelled = compare_unlabelled(described, np.isnan(group), rows)
    _note_unlabelled(unlabelled, np.isnan(group), parsed.group, remarks)

    group, scores = group[rows], {name: y[rows] for name, y in scores.items()}
    clusters = coding.cluster_codes(units[0].iloc[rows], remarks) if units else None
    _check(contrast, scores, group, clusters)
    matrix = controls.matrix(rows)
    roles = {"group": group, **{f"score {name!r}": y for name, y in scores.items()}}
    matrix = matrix.select(usable_columns(matrix, matrix.values.T @ matrix.values, roles, remarks))
    absorbed = (
        pd.DataFrame({str(s.name): pd.Categorical(factorize(s.iloc[rows])[0]) for s in factors})
        if factors
        else None
    )

    findings, tests, terms, influences = [], [], {}, []
    for name, y in scores.items():
        sd, suffix = comparisons.pooled_sd(y, group), f"[{name}]" * (len(scores) > 1)
        limit = (bounds[0] * sd, bounds[1] * sd) if margin is None else bounds
        raw = comparisons.mean_difference(y, group, equal_var=equal_var, clusters=clusters)
        findings.append(
            Finding(name, False, raw, sd, limit, float(np.corrcoef(y, group)[0, 1] ** 2))
        )
        found = {
            "welch": raw.test(),
            "mann_whitney": comparisons.mann_whitney(y, group, clusters),
            "tost": raw.equivalence(*limit),
        }
        influences += [
            comparisons.difference_influence(y, group),
            comparisons.cohens_d_influence(y, group),
        ]
        variances = np.diag(influence.covariance(np.array(influences[-2:]), clusters)[0])
        inflation = raw.error / np.sqrt(variances[0])  # the difference's small-sample correction
        terms["difference" + suffix] = raw
        terms["cohens_d" + suffix] = comparisons.Gap(
            raw.value / sd, inflation * np.sqrt(variances[1]), raw.df
        )
        if controls or factors:
            fit = comparisons.adjusted_difference(y, group, matrix.values, absorbed, clusters)
            findings.append(Finding(name, True, fit.gap, sd, limit, fit.rsquared))
            found |= {"adjusted_t": fit.gap.test(), "adjusted_tost": fit.gap.equivalence(*limit)}
            terms["adjusted_difference" + suffix] = fit.gap
            influences.append(fit.influence)
        tests += [{"score": name, "test": test, **values} for test, values in found.items()]

    values = np.array(influences)
    estimates = _joint(terms, values, clusters)
    if draws:
        centred = np.column_stack([y - y.mean() for y in scores.values()])
        adjusted = (estimates.values[2::3], values[2::3]) if controls or factors else (None, None)
        resampler = Resampler(len(rows), clusters, group.astype(np.intp))
        replicates = replicate(
            ResampledTerms(centred, group, *adjusted),
            resampler,
            draws,
            seed,
            remarks,
            cause="a score did not vary",
            n_jobs=n_jobs,
            progress=progress,
        )
        estimates = estimates.with_draws(
            replicates, interval, influence.acceleration(values, np.eye(len(values)), clusters)
        )
    table = pd.DataFrame(tests)
    table.insert(
        4, "p_adjusted", table.groupby("test")["p_value"].transform(adjust_p_values, "holm")
    )

    method = (
        f"clustered by {units[0].name}"
        if units
        else "pooled-variance t"
        if equal_var
        else "Welch's t"
    )
    if (controls or factors) and not units:
        method += f"; {'HC1' if factors else 'HC3'} when adjusted"
    facts = {
        "Gap": str(contrast),
        "Rows": grouped_rows_fact(len(rows), eligible),
        "Inference": method
        + f"; {interval} intervals from {draws:,} bootstrap draws" * bool(draws),
    }
    summaries = [
        (
            name,
            contrast.labels[g],
            int((group == g).sum()),
            y[group == g].mean(),
            y[group == g].std(ddof=1),
        )
        for name, y in scores.items()
        for g in (1, 0)
    ]
    result = Audit(
        nobs=len(rows),
        _title=f"Audit of {', '.join(scores)} by {parsed.group}",
        _facts=facts,
        _remarks=remarks,
        _estimates=estimates,
        _contrast=contrast,
        _findings=tuple(findings),
        _tests=table,
        _groups=pd.DataFrame(summaries, columns=["score", "group", "n", "mean", "sd"]),
        _unlabelled=unlabelled,
    )
    remarks.emit()
    return result


def _margin(margin: Any, margin_sd: Any) -> tuple[float, float]:
    if margin is not None and margin_sd is not None:
        raise GapDecompError("Give margin (in score units) or margin_sd (in pooled SDs), not both.")
    if isinstance(margin, tuple | list) and len(margin) == 2:
        return arguments.number(margin[0], "The low margin", high=0), arguments.number(
            margin[1], "The high margin", 0
        )
    name, size = (
        ("margin", margin)
        if margin is not None
        else ("margin_sd", 0.25 if margin_sd is None else margin_sd)
    )
    return -arguments.number(size, name, 0), float(size)


def _check(
    contrast: Contrast, scores: dict[str, Array], group: Array, clusters: Array | None
) -> None:
    for g, label in enumerate(contrast.labels):
        size = (group == g).sum() if clusters is None else len(np.unique(clusters[group == g]))
        if size < 2:
            unit = "row" if clusters is None else "cluster"
            raise IdentificationError(
                f"Group {label} has {size} {unit}(s); a variance needs at least two."
            )
    for name, y in scores.items():
        if not any(np.ptp(y[group == g]) for g in (0, 1)):
            raise IdentificationError(
                f"The score {name!r} is constant within each group, so nothing can be tested."
            )


def _joint(terms: dict[str, comparisons.Gap], values: Array, clusters: Array | None) -> Estimates:
    """Each term keeps its own test's error; their correlations come from the influence values."""
    raw = influence.covariance(values, clusters)[0]
    scale = np.array([gap.error for gap in terms.values()]) / np.sqrt(np.diag(raw))
    estimates = Estimates(
        tuple(terms), np.array([gap.value for gap in terms.values()]), raw * np.outer(scale, scale)
    )
    return replace(estimates, df=np.array([gap.df for gap in terms.values()], dtype=float))


def _note_unlabelled(table: pd.DataFrame, unlabelled: Array, group: str, remarks: Remarks) -> None:
    if unlabelled.any():
        text = (
            f"{unlabelled.sum():,} rows ({unlabelled.mean():.1%}) have no {group}, and leaving "
            "them out is a selection of its own."
        )
        if len(table):
            row = table.loc[table["difference_sd"].abs().idxmax()]
            text += (
                f" They differ most in {row['variable']} ({row['difference_sd']:+.2f} SD); see "
                "unlabelled()."
            )
        remarks.note(text)
