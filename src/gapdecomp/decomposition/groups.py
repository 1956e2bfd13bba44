"""Every group against one reference, with inference that allows for their number."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse

from gapdecomp._typing import Axes
from gapdecomp.decomposition import figures, wording
from gapdecomp.decomposition.estimator import Options
from gapdecomp.decomposition.fit import Fit, fit_rows
from gapdecomp.decomposition.overlap import some
from gapdecomp.decomposition.result import Decomposition
from gapdecomp.decomposition.sample import Question
from gapdecomp.decomposition.score import ARMS, TREATED
from gapdecomp.decomposition.sensitivity import Sensitivity, draw_bounds, titled
from gapdecomp.diagnostics import Diagnostic, note
from gapdecomp.errors import IdentificationError, LimitError, counted
from gapdecomp.inference.bootstrap import Bootstrap
from gapdecomp.inference.simultaneous import Family, collect
from gapdecomp.inputs import arguments
from gapdecomp.inputs.rows import Rows
from gapdecomp.results import plots
from gapdecomp.results.blocks import Block, Figure, Findings, Table
from gapdecomp.results.groups import ByGroup, Parts, group_warnings, not_identified, trends

_SHOWN = ["group", "term", "estimate", "std_error", "conf_low", "conf_high", "p_adjusted"]
_TESTS = "Joint tests that a term is zero in every group"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GroupSensitivities(ByGroup[Sensitivity]):
    """``result[group]`` is that group's ``Sensitivity``. Limits are for one group at a time."""

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """``Sensitivity.tidy`` by ``group``."""
        return self._parts.stack(lambda part: part.tidy(level=level))

    def plot(self, ax: Axes | None = None, *, term: str = "selection") -> Axes:
        """Draw each group's bounds on one ``term``, within their 95% limits."""
        table = self.tidy()
        arguments.choice(term, "term", list(dict.fromkeys(table["term"])))
        axis = f"{term}: group \N{MINUS SIGN} {self.reference}"
        return draw_bounds(plots.axes(ax), table[table["term"] == term], "group", axis)

    def _answer(self, level: float) -> list[str]:
        fitted = self._parts.fitted.items()
        return [f"{group}: {own.summary(level=level).sentences[0]}" for group, own in fitted]

    def _brief(self, level: float) -> list[Block]:
        return [Table("", self.tidy(level=level)), *self._tables(level), Findings(self._left_out)]

    def _details(self, level: float) -> dict[str, pd.DataFrame]:
        table = self._parts.stack(lambda part: part.benchmarks.rename(columns={"group": "of"}))
        return {"Benchmarks": table}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GroupDecompositions(ByGroup[Decomposition]):
    """Each group's gap from the reference, decomposed. See ``decompose_groups``.

    ``result[group]`` is that group's ``Decomposition``, whose intervals are for it alone.
    """

    _families: dict[str, Family]  # each term, in every group

    def tidy(self, *, level: float = 0.95, simultaneous: bool = True) -> pd.DataFrame:
        """Each ``group``'s terms. If ``simultaneous``, a term's intervals hold for all together.

        ``p_adjusted`` allows for the number of groups, and ``p_value`` is for one alone.
        """
        table = self._parts.stack(lambda part: part.tidy(level=level))
        for term, family in self._families.items():
            own = table["term"] == term
            table.loc[own, "p_adjusted"] = family.p_values
            if simultaneous:
                table.loc[own, ["conf_low", "conf_high"]] = np.transpose(family.intervals(level))
        return table

    @property
    def tests(self) -> pd.DataFrame:
        """For each term, a test that it is zero in every group: ``statistic, df, p_value``."""
        records = []
        for term, family in self._families.items():
            record: dict[str, Any] = {"term": term, "test": "Wald", **family.wald()}
            # Every group's prevalence is a multiple of the reference's effects, so Wald's
            # statistic cannot exceed theirs, however many groups it is tested on.
            if term == "prevalence" and record["df"] > 1:
                record |= {"test": "largest t", **family.largest_t()}
            records.append(record)
        return pd.DataFrame(records)

    def cov_params(self, term: str = "total") -> pd.DataFrame:
        """One term's covariance between the groups, which share the reference's rows."""
        arguments.choice(term, "term", list(self._families))
        groups = pd.Index(list(self), name="group")
        return pd.DataFrame(self._families[term].estimates.covariance.copy(), groups, groups)

    def rates(self, *, level: float = 0.95) -> pd.DataFrame:
        """``Decomposition.rates`` of every group, with the reference first."""
        own, shared = [], []
        for group, part in self._parts.fitted.items():
            table, names = part.rates(level=level), part.fit.names
            is_focal = table["group"] == names.contrast.labels[1]
            own.append(table[is_focal].assign(group=[group] * is_focal.sum()))
            pooled = table["class"].isin(names.classes[-1:] if names.pooled else [])
            shared.append(table[~is_focal & ~pooled])  # what is pooled differs from pair to pair
        reference = pd.concat(shared).drop_duplicates(["class", "rate"])
        return pd.concat([reference.assign(group=self.reference), *own], ignore_index=True)

    def sensitivity(self, **options: Any) -> GroupSensitivities:
        """Every group's ``Decomposition.sensitivity``, with its options but ``group_error``."""
        arguments.refuse({"group_error": options.get("group_error") is not None}, "many groups")
        parts = self._parts.map(lambda part: part.sensitivity(**options))
        shared = {own.name: getattr(self, own.name) for own in fields(GroupSensitivities)}
        shared["_title"] = titled("Sensitivity", self._title)
        shared["_facts"] = self._facts | {"Intervals": "one-sided, and for one group at a time"}
        shared |= {"_parts": parts, "diagnosed": tuple(group_warnings(parts, self._crossing))}
        return GroupSensitivities(**shared)

    def plot(self, ax: Axes | None = None, *, kind: str = "components") -> Axes:
        """Draw the groups from the lowest total up, with simultaneous 95% intervals.

        ``kind`` is ``"components"``, for all the terms, or the name of one.
        """
        arguments.choice(kind, "With several groups, kind", ["components", *self._families])
        ax, table, say = plots.axes(ax), self.tidy(), wording.Phrases(self._parts.first.fit)
        order = list(table[table["term"] == "total"].sort_values("estimate")["group"])
        if kind == "components":
            plots.grouped_forest(ax, _estimated(table), "group", order, "term")
            plots.zero_line(ax)
            title = "Each group's gap and its components, with simultaneous 95% intervals"
        else:
            own = table[table["term"] == kind].set_index("group").loc[order]
            title = f"{say.glossed(kind)}, with simultaneous {figures.marked(ax, own, order)}"
        axis = f"{say.measure}: group {wording.MINUS} {self.reference}"
        return figures.gap_axis(ax, say, title, axis)

    def _answer(self, level: float) -> list[str]:
        table, fitted = self.tidy(level=level), self._parts.fitted
        table["shown"] = table.apply(wording.is_shown, axis=1)
        totals = table[table["term"] == "total"]
        furthest = totals.sort_values(["shown", "estimate"], key=abs).iloc[-1]
        say = wording.Phrases(fitted[furthest["group"]].fit, level)
        largest = (
            f"That is the largest {'clear ' if furthest['shown'] else ''}gap of {len(self)}. "
            "Chance exaggerates the largest, so quote it with that interval, and read no ranking."
        )
        found = [f"{say.gap(furthest, 'simultaneous ')}."] + [largest] * (len(self) > 1)
        found += [_across_groups(say, own) for _, own in table.groupby("term", sort=False)]
        doubts = {group: wording.rests_on(part.fit) for group, part in fitted.items()}
        return found + [f"For {group}: {doubt}" for group, doubt in doubts.items() if doubt]

    def _brief(self, level: float) -> list[Block]:
        many = any(len(part.fit.names.classes) > 2 for part in self._parts.fitted.values())
        assumed = wording.assumed(self._parts.first.fit)
        said = [*self._left_out, *([assumed, wording.OUR_EXTENSION][: 1 + many] if assumed else [])]
        table = _estimated(self.tidy(level=level))[_SHOWN]
        return [Table("", table), Table(_TESTS, self.tests), Findings(said)]

    def _figures(self) -> list[Figure]:
        return [Figure(kind, partial(self.plot, kind=kind)) for kind in ("total", "components")]

    def _details(self, level: float) -> dict[str, pd.DataFrame]:
        return {_TESTS: self.tests, "Rates": self.rates(level=level)} | super()._details(level)


def _across_groups(say: wording.Phrases, own: pd.DataFrame) -> str:
    term, unit = say.glossed(own["term"].iloc[0]), " points" * say.fit.binary
    clear = own[own["shown"]].sort_values("estimate", key=abs, ascending=False)
    if each := [f"{r['group']} ({say.signed(r['estimate'])}{unit})" for _, r in clear.iterrows()]:
        return f"{term} differs clearly from zero for {some(each)}."
    if not (own["std_error"] > 0).any():
        return f"{term} is zero in every group by construction, and is not tested."
    room = f"{say.signed(own['conf_low'].min())} to {say.signed(own['conf_high'].max())}{unit}"
    return f"{term} could be zero in every group, but the intervals leave room for {room}."


def _estimated(table: pd.DataFrame) -> pd.DataFrame:
    return table[table["term"].isin(table.loc[table["std_error"] > 0, "term"])]


@dataclass(frozen=True, eq=False)
class GroupPairs:
    """Every group beside the reference. The models' ``samples`` differ only in their outcome."""

    samples: Mapping[str, Rows]
    question: Question
    reference: Any
    options: Options
    plan: Bootstrap

    def by_model(self) -> Parts[GroupDecompositions]:
        try:
            _ = self._fits
        except (IdentificationError, LimitError) as error:
            return Parts(("model",), {}, dict.fromkeys(self.samples, not_identified(error)))
        return Parts.run(("model",), list(self.samples), self.joined)

    def joined(self, model: str) -> GroupDecompositions:
        rows, parts, question = self.samples[model], self._fits.within(model), self.question
        fits = [part.fit for part in parts.fitted.values()]
        facts = {"Weights": rows.weights_name} if rows.weights_name else {}
        for name in ("Models", "Inference"):  # the clip or the degrees of freedom may differ
            texts = list(dict.fromkeys(fit.facts[name] for fit in fits))
            facts[name] = f"{texts[0]} (for the first group)" if texts[1:] else "".join(texts)
        facts["Intervals"] = f"simultaneous over {counted(len(fits), 'group')}, for each term"
        found = []
        if pooled := [group for group, part in parts.fitted.items() if part.fit.names.pooled]:
            text = "Thin classes were pooled for {groups}, as their own summaries say."
            found.append(note("pooled_in_pairs", text, groups=pooled))
        if not all(fit.table.kept.all() for fit in fits):
            found.append(note("trimmed", "Each group's terms are of what its trimming left."))
        seen, kept = np.zeros((2, len(rows.frame)), bool)
        for fit in fits:
            seen[fit.table.positions] = True
            kept[fit.table.positions[fit.table.kept]] = True
        trimmed = int((seen & ~kept).sum())
        formula = f"{question.outcome} ~ {question.treatment} | {rows.crossing.values.name}"
        codes = [str(rows.levels.index(group)) for group in parts.fitted]
        families = _families(rows, fits, codes) if fits else {}
        by_bin = {(term,): own.estimates for term, own in families.items()}
        found += trends(rows, ["term"], by_bin, rows.against(self.reference)[1])
        title = f"Decompositions of {formula}"
        given = rows, self.reference, parts, title, facts, found, trimmed
        return GroupDecompositions.of(*given, _families=families)

    @cached_property
    def _fits(self) -> Parts[Decomposition]:
        """By model and group, all shared out at once."""
        rows = next(iter(self.samples.values()))
        others, zero = rows.against(self.reference)
        if shortage := self._shortage(rows, zero):
            thin = f"The reference {rows.levels[zero]} is too thin. {shortage} Choose another."
            raise IdentificationError(thin)
        keys = [(model, rows.levels[code]) for model in self.samples for code in others]
        sent = Parts.run(("model", "group"), keys, partial(self._fit, zero), self.plan)
        fits = sent.map(lambda own: replace(own[0], refit=own[1]))
        return fits.map(lambda fit: Decomposition.of(fit, rows.diagnostics))

    def _fit(self, zero: int, key: tuple[str, Any]) -> Any:
        """What refits it goes beside the fit, which loses that when a worker pickles it."""
        model, group = key
        rows, code = self.samples[model], self.samples[model].levels.index(group)
        if shortage := self._shortage(rows, code):
            return shortage
        pair = rows.pair(code, zero)
        fit = fit_rows(pair, self.question, self.plan.seed, self.options, self.plan).lightened()
        return fit, fit.refit

    def _shortage(self, rows: Rows, code: int) -> Diagnostic | None:
        own, question = rows.take(rows.group == code), self.question
        counts = own.count(own[question.treatment].astype(np.intp), len(ARMS))
        count, needed = counts.min(), question.min_cell
        which = f"{'with' if counts.argmin() == TREATED else 'without'} {question.treatment}"
        if question.classes:
            count, needed, which = counts.sum(), len(ARMS) * needed, "in all"
        text = "It has {rows} {which}, and needs {needed}."
        found = note("too_thin", text, rows=counted(count, "row"), which=which, needed=needed)
        return found if count < needed else None


def _families(rows: Rows, fits: Sequence[Fit], codes: list[str]) -> dict[str, Family]:
    """Each term in every group: the fits' own errors, with their influence values' correlations."""
    by_fit = [_influence(rows, fit) for fit in fits]
    influence = sparse.vstack([own for own, _ in by_fit], format="csr")
    families = {}
    for at, term in enumerate(fits[0].terms):
        own = {code: fit.estimates.select([term]) for code, fit in zip(codes, fits, strict=True)}
        lines = influence[at :: len(fits[0].terms)]
        errors = np.concatenate([one.errors for one in own.values()])
        analytic = np.array([variances[at] for _, variances in by_fit])
        scale = errors / np.sqrt(np.where(analytic > 0, analytic, np.inf))
        covariance = (lines @ lines.T).toarray() * np.outer(scale, scale)
        np.fill_diagonal(covariance, errors**2)
        families[term] = Family(collect(own, covariance), rows.clusters is not None)
    return families


def _influence(rows: Rows, fit: Fit) -> tuple[Any, Any]:
    """Of every group's units on a fit's terms, as a sparse matrix; and the terms' variances."""
    units = np.empty(len(rows.frame), np.intp)
    units[rows.positions] = own = rows.keys.joined.units
    terms = fit.estimates.select(fit.terms)
    influence: Any = terms.influence
    positions, values = fit.table.positions[influence.keys.first_rows], influence.values
    if fit.outside is not None:
        positions, values = np.r_[positions, fit.outside[0]], np.hstack([values, fit.outside[1]])
    places = (np.ones(len(positions)), (np.arange(len(positions)), units[positions]))
    placing = sparse.csr_array(places, shape=(len(positions), own.max() + 1))
    keys = replace(rows.keys.joined, places=influence.keys.places)
    variances = np.diag(influence.covariance() + terms.unshared_covariance)
    return keys.independent(sparse.csr_array(values) @ placing), variances
