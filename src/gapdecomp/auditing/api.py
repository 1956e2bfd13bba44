"""The entry point of the equivalence audit."""

from __future__ import annotations

from typing import Any

import pandas as pd

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Seed
from gapdecomp.auditing.groups import GroupAudits
from gapdecomp.auditing.plan import AuditPlan
from gapdecomp.auditing.result import Audit
from gapdecomp.auditing.scores import Margin
from gapdecomp.errors import GapDecompError
from gapdecomp.inference.bootstrap import Bootstrap
from gapdecomp.inputs import arguments
from gapdecomp.inputs.coding import ordered_levels
from gapdecomp.inputs.formula import parse
from gapdecomp.inputs.frames import as_frame
from gapdecomp.inputs.groups import Crossing
from gapdecomp.inputs.rows import Group, Variable, prepare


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
) -> Audit | GroupAudits:
    """Test whether a score differs between two groups, and whether it is equivalent.

    "Not significant" is not "no gap": equivalence is shown by two one-sided tests (TOST) against
    a margin, which should be chosen before looking at the data.

    Parameters
    ----------
    formula : str
        ``"score | group"``, or ``"s1 + s2 | group"`` for several with Holm-adjusted p-values.
        With crossed columns (``gender * race``), or many levels and only a ``reference``, every
        group is compared with the reference, which by default is the largest.
    data : pandas, polars or pyarrow table
    covariates : as in ``decompose``, optional
        Adds a least-squares adjusted difference with HC3 errors. Many levels cost little time.
    absorb : column name or names, optional
        Fixed effects for the adjusted difference, of any number of levels. Errors are then HC1.
    focal, reference : optional
        The levels to compare; every gap is focal minus reference.
    margin_sd : float, optional
        The margin in pooled SDs. The default is 0.25.
    margin : float or (float, float), optional
        The margin in score units instead: one number, or a low and a high bound.
    equal_var : bool
        Pool the variances, in place of Welch's test.
    cluster : column name or array, optional
        The units within which rows may be dependent.
    bootstrap : int
        Draws for the intervals of ``tidy()``. The tests stay analytic.
    interval : {"percentile", "basic", "normal", "bca"}
    id : str
        The column on which Embeddings are joined, and by which two results' rows are matched.
    rng : int, Generator or None
    n_jobs : int, optional
        Workers for the bootstrap, as in joblib. It does not change the result.
    progress : bool
        Show the bootstrap's progress on stderr.

    Returns
    -------
    Audit or GroupAudits
        ``GroupAudits`` if every group is compared with the reference.

    Raises
    ------
    FormulaError
        If the formula or the covariates cannot be parsed.
    DataError
        If a column is absent or unusable, or a covariate copies the group or a score.
    IdentificationError
        If a group has under two rows or clusters, a score is constant within each group, the
        covariates determine the group or a score, or over 10% of the draws fail.
    LimitError
        If the formula, the design matrix or ``bootstrap`` is past a stated limit.
    GapDecompError
        If an option is invalid, or contradicts another.

    References
    ----------
    The design follows the audit of CLIP's scores of artworks in arXiv:2609.17572. The TOST is
    that of ``statsmodels.stats.weightstats.ttost_ind``.

    Examples
    --------
    >>> import gapdecomp
    >>> card = gapdecomp.datasets.load_card()
    >>> result = gapdecomp.audit("lwage | white", card, covariates="educ + region")
    >>> result.params.round(2).to_dict()
    {'difference': 0.31, 'cohens_d': 0.74, 'adjusted_difference': 0.19}
    >>> result.verdict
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
    parsed = parse(formula, "score + score | group", frame.columns, crossed=True)
    scores = parsed.left
    factors = [] if absorb is None else arguments.names(absorb)
    variables = [Variable(name, "number", "score") for name in scores]
    variables += [Variable(name, "label") for name in factors]
    group = Group(parsed.group, focal, reference, _every(frame, parsed.group, focal, reference))
    rows = prepare(
        frame,
        variables,
        group=group,
        covariates=covariates,
        cluster=cluster,
        id=id,
    )
    remarks.extend(rows.diagnostics)
    plan = AuditPlan(scores, factors, limits, equal_var, resampling)
    result = (
        plan.of_groups(rows, reference, remarks) if group.every else plan.of_pair(rows, remarks)
    )
    remarks.emit()
    return result


def _every(frame: pd.DataFrame, group: str, focal: Any, reference: Any) -> bool:
    """Whether all groups are wanted: crossed ones, or many with only a reference named."""
    if focal is not None:
        return False
    crossed = Crossing.of(frame, group)
    if len(crossed.names) > 1:
        return True
    return reference is not None and len(ordered_levels(crossed.values)[1]) > 2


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
