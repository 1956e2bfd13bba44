"""The few sentences that open a summary, and that a researcher can quote."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import pandas as pd

from gapdecomp.decomposition import views
from gapdecomp.decomposition.drivers import REMAINDER
from gapdecomp.decomposition.estimands import FOCAL, REFERENCE, UNTREATED
from gapdecomp.decomposition.fit import Fit
from gapdecomp.decomposition.wording import in_brief
from gapdecomp.errors import listing, quoted
from gapdecomp.inputs.settings import VECTORS


def headline(fit: Fit, level: float) -> list[str]:
    """The gap, the components that carry it, the settings behind it, and what is assumed."""
    say = _Phrases(fit, level)
    terms = fit.estimates.select(fit.terms).tidy(level=level).set_index("term", drop=False)
    sentences = [
        say.gap(terms.loc["total"]),
        say.components(terms),
        say.settings() or say.drivers(terms.loc["selection"]),
        rests_on(fit),
        fit.assumption,
    ]
    return [sentence for sentence in sentences if sentence]


def rests_on(fit: Fit) -> str:
    """That selection depends on how its covariates are read; or nothing, if it does not."""
    found = fit.recheck and fit.recheck.value
    if not found:
        return ""
    return (
        f"Selection rests on {listing(found.covariates)}, and would be "
        f"{_amount(found.selection, fit)} if the covariates were read as settings: it stands only "
        f"if {fit.names.treatment} cannot change them, so not if they were read off the image."
    )


def _amount(value: float, fit: Fit) -> str:
    return _number(value, fit) + (" points" if fit.binary else "")


def _number(value: float, fit: Fit) -> str:
    """In points for a 0/1 outcome, with a second decimal if some component is that precise."""
    if not fit.binary:
        return f"{value:+.3g}"
    errors = fit.estimates.select(fit.terms).errors
    return f"{100 * value:+.{2 if ((errors > 0) & (errors < 0.002)).any() else 1}f}"


def _shown(row: Any) -> bool:
    return bool(row["conf_low"] * row["conf_high"] > 0)


@dataclass(frozen=True)
class _Phrases:
    fit: Fit
    level: float

    def span(self, row: Any) -> str:
        return f"{_number(row['conf_low'], self.fit)} to {_number(row['conf_high'], self.fit)}"

    def estimate(self, row: Any) -> str:
        return f"{_amount(row['estimate'], self.fit)} ({self.span(row)})"

    def part(self, row: Any) -> str:
        """A component is easily taken to be about misses, so it says when it is not."""
        estimates = self.fit.estimates
        name = f"false_alarms:{row['term']}"
        mostly = name in estimates.names and estimates[name] / row["estimate"] > 0.5
        if mostly and row["term"] != "baseline":
            return f"{self.estimate(row)}, through false alarms more than misses"
        return self.estimate(row)

    def pair(self, name: str) -> str:
        """A mean of the outcome in each group."""
        fit = self.fit
        form = ".1%" if fit.binary else ".4g"
        return " and ".join(
            f"{fit.estimates[f'{name}:{group}']:{form}} for {fit.names.contrast.labels[group]}"
            for group in (FOCAL, REFERENCE)
        )

    def gap(self, total: Any) -> str:
        fit = self.fit
        names = fit.names
        mean = f"Mean {names.outcome}"
        if fit.untreated_was_set:
            mean = f"With {names.outcome} held fixed where {names.where(UNTREATED)}, its mean"
        text = (
            f"{mean} is {self.pair('outcome')}, a gap of "
            f"{_amount(total['estimate'], fit)} ({100 * self.level:g}% interval {self.span(total)})"
        )
        if not _shown(total):
            text += " that could be chance"
        if "outcome_with:gap" in fit.estimates.names:
            text += f"; among rows with {names.treatment} it is {self.pair('outcome_with')}"
        return f"{text}."

    def components(self, terms: pd.DataFrame) -> str:
        """Those that are shown, led by the largest on the gap's side; and selection in any case."""
        meanings = in_brief(self.fit.names)
        total = terms.loc["total"]
        parts = [row for _, row in terms.iloc[1:].iterrows() if row["std_error"] > 0]
        shown = sorted(filter(_shown, parts), key=lambda row: -abs(row["estimate"]))
        unclear = [row for row in parts if not _shown(row)]
        adding = [row for row in shown if row["estimate"] * total["estimate"] > 0]
        carried = bool(adding) and _shown(total)
        clauses = []
        if shown:
            first = adding[0] if carried else shown[0]
            lead = "The component that adds most to it" if carried else "The largest component"
            if any(abs(row["estimate"]) > abs(first["estimate"]) for row in unclear):
                lead = f"Of those that differ clearly from zero, {lead.lower()}"
            term = first["term"]
            clauses.append(f"{lead} is {term}, {meanings[term]}, at {self.part(first)}")
            for row in (row for row in shown if row is not first):
                verb = "adds" if row["estimate"] * first["estimate"] > 0 else "offsets it by"
                clauses.append(f"{row['term']} {verb} {self.part(row)}")
        else:
            clauses.append("No component differs clearly from zero")
        selection = terms.loc["selection"]
        if selection["std_error"] > 0 and not _shown(selection):
            clauses.append(
                f"selection, {meanings['selection']}, is unsettled, and could be anything from "
                f"{self.span(selection)}{' points' if self.fit.binary else ''}"
            )
        return "; ".join(clauses) + "."

    def settings(self) -> str:
        """What goes with the groups having the class in different settings."""
        fit = self.fit
        if fit.settings is None:
            return ""
        table = fit.settings.tidy(level=self.level)
        terms = table.set_index("term")
        treatment = fit.names.treatment
        total, composition = terms.loc["total"], terms.loc["composition"]
        along = composition["estimate"] * total["estimate"] > 0
        verb = "accounts for" if along else "works against it, by"
        text = (
            f"Among rows with {treatment} the gap is {self.estimate(total)}, and the difference in "
            f"the groups' settings {verb} {self.estimate(composition)}"
        )
        if not _shown(composition):
            return f"{text}, an amount that could be chance."
        every = views.single_settings(table)
        parts = every[every["estimate"] * composition["estimate"] > 0]
        if parts.empty:  # subtypes in an older pickle have no parts
            return f"{text}."
        name = parts.loc[parts["estimate"].abs().idxmax(), "term"]
        if name == VECTORS:
            return f"{text}; the vectors show those settings, and discover() may name them."
        how = "most of all through" if len(every) > 1 else "through"
        return f"{text}, {how} {quoted(name)}{self._shares(name)}."

    def _shares(self, name: str) -> str:
        kinds = self.fit.kinds
        if kinds is None:
            return ""
        rows = zip(kinds.estimates.names, kinds.estimates.values, kinds.groups, strict=True)
        labels = self.fit.names.contrast.labels
        shares = [f"{v:.0%} for {labels[g]}" for term, v, g in rows if term == f"share[{name}]"]
        return f" ({' and '.join(shares)})" if shares else ""

    def drivers(self, selection: Any) -> str:
        fit = self.fit
        if fit.attribution is None or fit.names.conditions or not _shown(selection):
            return ""
        table = fit.attribution.value.table
        parts = table[
            (table["term"] != REMAINDER) & (table["estimate"] * selection["estimate"] > 0)
        ]
        if parts.empty:
            return ""
        top = parts.iloc[0]
        return (
            f"The covariate that adds most to selection is {quoted(top['term'])}, with "
            f"{_amount(top['estimate'], fit)}."
        )
