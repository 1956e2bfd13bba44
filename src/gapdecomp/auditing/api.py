"""The equivalence audit: its entry point, and the plan that it makes of the arguments."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import Seed
from gapdecomp.auditing.comparisons import AuditedScore, Finding
from gapdecomp.auditing.result import Audit, GroupAudits, with_holm
from gapdecomp.diagnostics import Diagnostic, Diagnostics, distinct, issue, note, unused_options
from gapdecomp.errors import GapDecompError, IdentificationError, counted, listing
from gapdecomp.inference.bootstrap import Bootstrap, Resampler
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.rates import GroupMeans
from gapdecomp.inference.redundancy import usable_design
from gapdecomp.inference.sampling import as_sampled
from gapdecomp.inputs import arguments, coding
from gapdecomp.inputs.frames import as_frame, column, factorize
from gapdecomp.inputs.groups import Crossing, are_many
from gapdecomp.inputs.matrix import Block
from gapdecomp.inputs.rows import Group, Rows, Variable, prepare
from gapdecomp.inputs.terms import parse
from gapdecomp.results.groups import Parts, trends

_LEVELS = 10
_CLEARLY = 3  # standard errors
_COMPARED = ["variable", "n_unlabelled", "unlabelled", "labelled", "difference_sd"]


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
    bounds = _margin(margin, margin_sd)
    frame = as_frame(data)
    parsed = parse(formula, "score + score | group", frame.columns, crossed=True)
    scores, factors = parsed.left, [] if absorb is None else arguments.names(absorb)
    variables = [Variable(name, "number", "score") for name in scores]
    variables += [Variable(name, "label") for name in factors]
    every = focal is None and _every(Crossing.of(frame, parsed.group), reference, bins)
    group = Group(parsed.group, focal, reference, every, checked, check_probability, bins)
    units = {"cluster": cluster, "coordinates": coordinates}
    rows = prepare(frame, variables, group=group, covariates=covariates, id=id, **units)
    outcomes = [rows[name] for name in scores]
    rows = as_sampled(rows, None, outcomes, draws=resampling.draws, uncorrected={"absorb": factors})
    title = f"Audit of {', '.join(scores)} by {parsed.group}"
    plan = AuditPlan(title, scores, factors, bounds, margin is None, equal_var, resampling)
    result = plan.of_groups(rows, reference) if every else plan.of_pair(rows)
    issue(result.diagnosed)
    return result


def _every(crossed: Crossing, reference: Any, bins: Any) -> bool:
    """Whether all groups are wanted: many bins, crossed ones, or many with only a reference."""
    if bins is not None:
        return are_many(bins)
    many = reference is not None and len(coding.ordered_levels(crossed.values)[1]) > 2
    return many or len(crossed.names) > 1


def _margin(margin: Any, margin_sd: Any) -> tuple[float, float]:
    if margin is not None and margin_sd is not None:
        raise GapDecompError("Give margin (in score units) or margin_sd (in pooled SDs), not both.")
    if isinstance(margin, tuple | list) and len(margin) == 2:
        low = arguments.number(margin[0], "The low margin", high=0)
        return low, arguments.number(margin[1], "The high margin", 0)
    name, size = ("margin_sd", margin_sd) if margin is None else ("margin", margin)
    size = arguments.number(0.25 if size is None else size, name, 0)
    return -size, size


@dataclass(frozen=True)
class AuditPlan:
    title: str
    scores: tuple[str, ...]
    factors: list[str]
    margin: tuple[float, float]
    margin_in_sds: bool
    equal_var: bool
    bootstrap: Bootstrap

    @property
    def cov_type(self) -> str:
        """HC3 would double the variance under fixed effects of two rows each."""
        return "HC1" if self.factors else "HC3"

    def of_groups(self, rows: Rows, reference: Any) -> GroupAudits:
        others, zero = rows.against(reference)
        codes = {rows.levels[code]: code for code in others}
        parts = Parts.run(("group",), [*codes], lambda g: self.of_pair(rows.pair(codes[g], zero)))
        facts = self._facts(rows)
        facts["Inference"] += "; p-values adjusted by Holm"
        means = {}
        for name in self.scores if rows.bins else ():
            own = GroupMeans.of(rows, rows[name], np.ones(len(rows), bool))
            means[name,] = own.estimates(rates=coding.is_binary(rows[name]))
        found = trends(rows, ["score"], means)
        return GroupAudits.of(rows, reference, parts, self.title, facts, found)

    def of_pair(self, rows: Rows) -> Audit:
        unlabelled = _unlabelled(rows, self.scores)
        found = distinct(rows.diagnostics, _selection(rows, unlabelled), self._check(rows))
        columns = ""
        if adjusting := rows.covariates or self.factors:
            roles = {"group": rows.group, **{f"score {name!r}": rows[name] for name in self.scores}}
            fixed = [factorize(rows.column(name))[0] for name in self.factors]
            covariates, absorption, dropped = usable_design(rows, roles, fixed=fixed)
            found += dropped
            columns = f", in {covariates.shape[1] + absorption.rank - 1:,} column(s)"

        terms: dict[str, Estimates] = {}
        findings, tests, groups = [], [], []
        for name in self.scores:
            score = AuditedScore(rows, rows[name], self.equal_var)
            gap, unit = score.gap, score.sd if self.margin_in_sds else 1
            bounds = (self.margin[0] * unit, self.margin[1] * unit)
            raw = Finding(name, False, gap.without_rows(), score.sd, bounds, score.explained())
            findings.append(raw)
            own, tested = [gap, score.cohens_d()], raw.tests()
            if rows.copies is None:
                tested.insert(1, score.mann_whitney())
            if adjusting:
                gap, rsquared, support = score.adjusted(covariates, absorption, self.cov_type)
                adjusted = replace(raw, adjusted=True, gap=gap.without_rows(), rsquared=rsquared)
                findings.append(adjusted)
                own, tested, found = [*own, gap], [*tested, *adjusted.tests()], found + support
            tests += [{"score": name, **test} for test in tested]
            terms |= {term.names[0] + f"[{name}]" * (len(self.scores) > 1): term for term in own}
            each = zip(rows.contrast.labels, score.sizes, score.means, score.sds, strict=True)
            groups += reversed([(name, *side) for side in each])
        estimates, failed = self._joint(rows, terms)
        facts = {"Gap": str(rows.contrast), "Rows": rows.describe()}
        return Audit(
            nobs=rows.size,
            _title=self.title,
            _facts=facts | self._facts(rows, columns),
            diagnosed=distinct(found, failed),
            _estimates=estimates,
            _contrast=rows.contrast,
            findings=tuple(findings),
            tests_by_score=with_holm(pd.DataFrame(tests)),
            _groups=pd.DataFrame(groups, columns=["score", "group", "n", "mean", "sd"]),
            _unlabelled=unlabelled,
        )

    def _check(self, rows: Rows) -> Iterator[Diagnostic]:
        sides = {label: rows.take(rows.group == g) for g, label in enumerate(rows.contrast.labels)}
        for label, side in sides.items():
            if (size := min(side.size, len(side.keys.first_rows))) < 2:
                unit = "row" if side.clusters is None else "cluster"
                raise IdentificationError(
                    f"Group {label} has {counted(size, unit)}; a variance needs at least two."
                )
        for name in self.scores:
            if not any(np.ptp(side[name]) for side in sides.values()):
                raise IdentificationError(
                    f"The score {name!r} is constant within each group, so nothing can be tested."
                )
        if (rates := all(coding.is_binary(rows[name]) for name in self.scores)) or rows.clusters:
            why = "a 0/1 score is a rate" if rates else "errors are clustered"
            yield from unused_options({"equal_var": self.equal_var}, why)

    def _joint(self, rows: Rows, terms: dict[str, Estimates]) -> tuple[Estimates, Diagnostics]:
        """Every term, with the correlations of their influence values or of their draws."""
        joint = Estimates.stack(terms)
        joint = joint.select(dict(zip(joint.names, terms, strict=True)))
        if not self.bootstrap.draws or joint.influence is None:
            return joint, ()
        units = rows.keys.ranked_units(rows.group, joint.influence.values.T)
        resampler = Resampler(len(rows), units, rows.group)
        draws, failed = self.bootstrap.run(joint.perturbed, resampler, cause="a score is too large")
        return joint.with_draws(draws, self.bootstrap.interval, widen=True), failed

    def _facts(self, rows: Rows, columns: str = "") -> dict[str, str]:
        """The count of ``columns`` shows whether numbers were fitted as a slope or as levels."""
        names = list(rows.covariates.variables)
        names += ["unnamed covariates"] * any(isinstance(p, Block) for p in rows.covariates.parts)
        held = [listing(names, 10)] if names else []
        held += [f"fixed effects of {listing(self.factors, 10)}"] if self.factors else []
        rates = [coding.is_binary(rows[name]) for name in self.scores]
        draws, kind, plain = self.bootstrap.draws, self.bootstrap.interval, rows.clusters is None
        methods = {
            "gaps in rates, with allowance for few events": any(rates),
            rows.clustered_by or "influence functions": not plain,
            "pooled-variance t" if self.equal_var else "Welch's t": plain and not all(rates),
            f"{self.cov_type} when adjusted": plain and held,
            f"{kind} intervals from {draws:,} multiplier draws, widened to match": draws,
        }
        facts = {"Adjusted for": "; ".join(held) + columns} if held else {}
        return facts | {"Inference": "; ".join(text for text, used in methods.items() if used)}


def _unlabelled(rows: Rows, scores: Sequence[str]) -> pd.DataFrame:
    """Each variable's mean, or its commonest levels' shares, in rows with and without a group."""
    if not len(rows.unlabelled):
        return pd.DataFrame([], columns=_COMPARED)
    both = np.r_[rows.unlabelled, np.unique(rows.positions)]
    used = np.arange(len(both)) >= len(rows.unlabelled)
    columns = {name: coding.measure(column(rows.frame, name).iloc[both]) for name in scores}
    for name, series in rows.covariates.variables.items():
        codes, levels = coding.merged_levels(series.iloc[both])
        numbers = np.array([*map(coding.as_number, levels), np.nan])[codes]
        if isinstance(series.dtype, pd.CategoricalDtype) or np.isnan(numbers[used]).any():
            for k in np.argsort(-np.bincount(codes[codes >= 0]), kind="stable")[:_LEVELS]:
                columns[f"{name}[{levels[k]}]"] = np.where(codes < 0, np.nan, codes == k)
        else:
            columns[name] = numbers
    records = []
    for label, values in columns.items():
        out, kept = values[~used & np.isfinite(values)], values[used]
        if len(out) and (sd := np.r_[out, kept].std()) > 0:
            one, other = out.mean(), kept.mean()
            records.append((label, len(out), one, other, (one - other) / sd))
    return pd.DataFrame(records, columns=_COMPARED)


def _selection(rows: Rows, compared: pd.DataFrame) -> Iterator[Diagnostic]:
    errors = np.sqrt(1 / compared["n_unlabelled"].to_numpy(float) + 1 / len(rows))
    if len(clear := compared[compared["difference_sd"].abs() > _CLEARLY * errors]):
        wording = (
            "{count:,} rows ({share:.1%}) have no {group}, and leaving them out is a selection of "
            "its own. They differ most in {variable} ({difference_sd:+.2f} SD); see unlabelled()."
        )
        count, most = len(rows.unlabelled), clear.iloc[clear["difference_sd"].abs().argmax()]
        values = {"count": count, "share": count / len(rows.frame), "group": rows.contrast.column}
        yield note("unlabelled_rows", wording, **values, **most.to_dict())
