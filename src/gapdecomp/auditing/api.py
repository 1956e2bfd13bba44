"""The entry point of the equivalence audit."""

from __future__ import annotations

from typing import Any

import pandas as pd

from gapdecomp._typing import Seed
from gapdecomp.auditing.groups import GroupAudits, audit_groups
from gapdecomp.auditing.plan import AuditPlan
from gapdecomp.auditing.result import Audit
from gapdecomp.diagnostics import issue
from gapdecomp.errors import GapDecompError
from gapdecomp.inference.bootstrap import Bootstrap
from gapdecomp.inference.sampling import as_sampled
from gapdecomp.inputs import arguments
from gapdecomp.inputs.bins import are_many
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
    checked: Any = None,
    check_probability: Any = None,
    coordinates: Any = None,
    bins: Any = None,
    bootstrap: int = 0,
    interval: str = "percentile",
    id: str = "id",
    rng: Seed = 0,
    n_jobs: int | None = None,
    progress: bool = False,
) -> Audit | GroupAudits:
    """Test whether a score differs between two groups, and whether it is equivalent.

    "Not significant" is not "no gap": equivalence is shown by two one-sided tests (TOST) against
    a margin, which should be chosen before looking at the data. A 0/1 score's difference is the
    gap in rates that every other function gives. The design follows arXiv:2609.17572.

    Parameters
    ----------
    formula : str
        ``"score | group"``, or ``"s1 + s2 | group"`` for several with Holm-adjusted p-values.
        With crossed columns (``gender * race``), or many levels and only a ``reference``, every
        group is compared with the reference, and the result is a ``GroupAudits``.
    data : pandas, polars or pyarrow table
    covariates : as in ``decompose``, optional
        Adds a least-squares adjusted difference with HC3 errors. Many levels cost little time.
    absorb : column name or names, optional
        Fixed effects for the adjusted difference, of any number of levels. Errors are then HC1.
    margin_sd : float, optional
        The margin in pooled SDs. The default is 0.25.
    margin : float or (float, float), optional
        The margin in score units instead: one number, or a low and a high bound.
    equal_var : bool
        Pool the variances of a score that is not 0/1, in place of Welch's test.
    bootstrap : int
        Draws for the intervals of ``tidy()``. The tests stay analytic.
    checked, check_probability, coordinates, bins
        As in ``decompose``.
    focal, reference, cluster, interval, id, rng, n_jobs, progress
        As in ``decompose``.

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
    frame = as_frame(data)
    parsed = parse(formula, "score + score | group", frame.columns, crossed=True)
    scores = parsed.left
    factors = [] if absorb is None else arguments.names(absorb)
    variables = [Variable(name, "number", "score") for name in scores]
    variables += [Variable(name, "label") for name in factors]
    every = focal is None and (
        are_many(bins) if bins is not None else _every(frame, parsed.group, reference)
    )
    group = Group(parsed.group, focal, reference, every, checked, check_probability, bins)
    if checked is not None:
        arguments.refuse({"absorb": factors, "bootstrap": resampling.draws}, "checked")
    if coordinates is not None:
        arguments.refuse({"bootstrap": resampling.draws}, "coordinates")
    rows = prepare(
        frame,
        variables,
        group=group,
        covariates=covariates,
        cluster=cluster,
        coordinates=coordinates,
        id=id,
    )
    rows = as_sampled(rows, None, [rows[name] for name in scores])
    plan = AuditPlan(scores, factors, limits, margin is None, equal_var, resampling)
    result = audit_groups(plan, rows, reference) if group.every else plan.of_pair(rows)
    issue(result.diagnosed)
    return result


def _every(frame: pd.DataFrame, group: str, reference: Any) -> bool:
    """Whether all groups are wanted: crossed ones, or many with only a reference named."""
    crossed = Crossing.of(frame, group)
    if len(crossed.names) > 1:
        return True
    return reference is not None and len(ordered_levels(crossed.values)[1]) > 2


def _margin(margin: Any, margin_sd: Any) -> tuple[float, float]:
    if margin is None:
        size = arguments.number(0.25 if margin_sd is None else margin_sd, "margin_sd", 0)
        return -size, size
    if margin_sd is not None:
        raise GapDecompError("Give margin (in score units) or margin_sd (in pooled SDs), not both.")
    if isinstance(margin, tuple | list) and len(margin) == 2:
        low = arguments.number(margin[0], "The low margin", high=0)
        high = arguments.number(margin[1], "The high margin", 0)
        return low, high
    size = arguments.number(margin, "margin", 0)
    return -size, size
