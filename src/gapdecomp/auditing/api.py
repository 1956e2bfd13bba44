"""The entry point of the equivalence audit."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Seed
from gapdecomp.auditing.exclusion import compare_unlabelled
from gapdecomp.auditing.resampling import ResampledScores
from gapdecomp.auditing.result import Audit
from gapdecomp.auditing.scores import AuditedScore, Auditor, Controls, Margin
from gapdecomp.errors import GapDecompError, IdentificationError, Remarks
from gapdecomp.inference.bootstrap import Bootstrap, Resampler
from gapdecomp.inference.clusters import Clustering
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.influence import Influence
from gapdecomp.inference.intervals import adjust_p_values
from gapdecomp.inference.redundancy import usable_matrix
from gapdecomp.inputs import arguments, ids
from gapdecomp.inputs.formula import parse
from gapdecomp.inputs.frames import as_frame
from gapdecomp.inputs.rows import Group, Rows, prepare
from gapdecomp.inputs.small_samples import Cell, warn_of_thin_cells
from gapdecomp.inputs.variables import Variable

Audited = dict[str, AuditedScore]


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
    cluster_errors: str = "jackknife",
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
    focal, reference, cluster, cluster_errors, interval, id, rng, n_jobs, progress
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
    resampling = Bootstrap.read(bootstrap, interval, rng, n_jobs, progress)
    limits = _margin(margin, margin_sd)
    if equal_var and cluster is not None:
        raise GapDecompError(
            "equal_var cannot be combined with cluster, whose errors assume no common variance."
        )
    frame = as_frame(data)
    remarks = Remarks()
    parsed = parse(formula, "score + score | group", frame.columns)
    scores = parsed.left
    factors = [] if absorb is None else arguments.names(absorb)
    variables = [Variable(name, "number", "score") for name in scores]
    variables += [Variable(name, "label") for name in factors]
    group = Group(parsed.group, focal, reference)
    rows = prepare(
        frame,
        variables,
        remarks,
        group=group,
        covariates=covariates,
        cluster=cluster,
        cluster_errors=cluster_errors,
        id=id,
    )
    unlabelled = compare_unlabelled(rows, scores, remarks)
    _check(rows, scores, remarks)

    controls = _controls(rows, scores, factors, remarks)
    auditor = Auditor(rows.group, Clustering.of(rows), controls, limits, equal_var)
    audited = {name: auditor(name, rows[name]) for name in scores}
    estimates = _joint(rows, audited)
    if resampling.draws:
        estimates = _bootstrapped(rows, audited, estimates, resampling, remarks)
    result = Audit(
        nobs=len(rows),
        _title=f"Audit of {', '.join(scores)} by {parsed.group}",
        _facts={
            "Gap": str(rows.contrast),
            "Rows": rows.describe(),
            "Inference": _method(rows, auditor, resampling),
        },
        _remarks=remarks,
        _estimates=estimates,
        _contrast=rows.contrast,
        _findings=tuple(finding for score in audited.values() for finding in score.findings),
        _tests=_tests(audited),
        _groups=_by_group(rows, scores),
        _unlabelled=unlabelled,
    )
    remarks.emit()
    return result


def _margin(margin: Any, margin_sd: Any) -> Margin:
    if margin is None:
        size = arguments.number(0.25 if margin_sd is None else margin_sd, "margin_sd", 0)
        return Margin(-size, size, in_sds=True)
    if margin_sd is not None:
        raise GapDecompError("Give margin (in score units) or margin_sd (in pooled SDs), not both.")
    if isinstance(margin, tuple | list) and len(margin) == 2:
        low = arguments.number(margin[0], "The low margin", high=0)
        high = arguments.number(margin[1], "The high margin", 0)
        return Margin(low, high, in_sds=False)
    size = arguments.number(margin, "margin", 0)
    return Margin(-size, size, in_sds=False)


def _check(rows: Rows, scores: tuple[str, ...], remarks: Remarks) -> None:
    sides = {label: rows.take(rows.group == g) for g, label in enumerate(rows.contrast.labels)}
    for label, side in sides.items():
        size = len(side) if side.clusters is None else len(side.clusters.levels)
        if size < 2:
            unit = "row" if side.clusters is None else "cluster"
            raise IdentificationError(
                f"Group {label} has {size} {unit}(s); a variance needs at least two."
            )
    for name in scores:
        if not any(np.ptp(side[name]) for side in sides.values()):
            raise IdentificationError(
                f"The score {name!r} is constant within each group, so nothing can be tested."
            )
        cells = [
            Cell(label, side[name], clusters=side.cluster_codes) for label, side in sides.items()
        ]
        warn_of_thin_cells(cells, name, remarks)


def _controls(
    rows: Rows, scores: tuple[str, ...], factors: list[str], remarks: Remarks
) -> Controls | None:
    if not (rows.covariates or factors):
        return None
    roles = {"group": rows.group, **{f"score {name!r}": rows[name] for name in scores}}
    matrix = usable_matrix(rows.covariates.matrix(rows.positions, remarks), roles, remarks)
    absorbed = {name: pd.Categorical(ids.units(rows.column(name), remarks)[0]) for name in factors}
    return Controls(matrix.values, pd.DataFrame(absorbed) if absorbed else None)


def _joint(rows: Rows, audited: Audited) -> Estimates:
    """Each term keeps its own test's error; their correlations come from the influence values."""
    terms = {
        f"{kind}[{name}]" if len(audited) > 1 else kind: term
        for name, score in audited.items()
        for kind, term in score.terms.items()
    }
    gaps = [term.gap for term in terms.values()]
    influence = Influence.of_rows(np.array([term.influence for term in terms.values()]), rows.keys)
    scales = np.array([gap.error for gap in gaps]) / np.sqrt(np.diag(influence.covariance()))
    return Estimates.from_influence(
        list(terms),
        np.array([gap.value for gap in gaps]),
        influence.transform(np.diag(scales)),
        np.array([gap.df for gap in gaps], dtype=float),
    )


def _bootstrapped(
    rows: Rows, audited: Audited, estimates: Estimates, bootstrap: Bootstrap, remarks: Remarks
) -> Estimates:
    centred = np.column_stack([rows[name] - rows[name].mean() for name in audited])
    adjusted = [score.terms.get("adjusted_difference") for score in audited.values()]
    draws = bootstrap.run(
        ResampledScores(centred, rows.group, [term for term in adjusted if term]),
        Resampler(len(rows), rows.cluster_codes, rows.group),
        remarks,
        cause="a score did not vary",
    )
    return estimates.with_draws(draws, bootstrap.interval, widen=Clustering.of(rows).jackknife)


def _tests(audited: Audited) -> pd.DataFrame:
    table = pd.DataFrame(
        {"score": name, "test": test, **values}
        for name, score in audited.items()
        for test, values in score.tests.items()
    )
    adjusted = table.groupby("test")["p_value"].transform(adjust_p_values, "holm")
    table.insert(table.columns.get_loc("p_value") + 1, "p_adjusted", adjusted)
    return table


def _by_group(rows: Rows, scores: tuple[str, ...]) -> pd.DataFrame:
    records = []
    for name in scores:
        for side in (1, 0):
            y = rows[name][rows.group == side]
            records.append((name, rows.contrast.labels[side], len(y), y.mean(), y.std(ddof=1)))
    return pd.DataFrame(records, columns=["score", "group", "n", "mean", "sd"])


def _method(rows: Rows, auditor: Auditor, bootstrap: Bootstrap) -> str:
    if rows.clustered_by:
        parts = [rows.clustered_by]
    else:
        parts = ["pooled-variance t" if auditor.equal_var else "Welch's t"]
        if auditor.controls is not None:
            parts.append(f"{'HC3' if auditor.controls.absorbed is None else 'HC1'} when adjusted")
    if bootstrap.draws:
        parts.append(f"{bootstrap.interval} intervals from {bootstrap.draws:,} bootstrap draws")
    return "; ".join(parts)
