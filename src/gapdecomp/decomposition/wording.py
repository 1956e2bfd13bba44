"""A decomposition in sentences, in the user's own names."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from gapdecomp.decomposition.drivers import REMAINDER
from gapdecomp.decomposition.estimator import error_key
from gapdecomp.decomposition.fit import Assumption, Fit
from gapdecomp.decomposition.recall import part_of
from gapdecomp.decomposition.sample import Names
from gapdecomp.decomposition.score import FOCAL, GAP, GROUPS, REFERENCE, TREATED, UNTREATED, Key
from gapdecomp.decomposition.settings import VECTORS
from gapdecomp.errors import listing, quoted

OUR_EXTENSION = (
    "Yu and Elwert's decomposition is for a binary treatment. Its extension to several classes is "
    "gapdecomp's own; without covariates it is Kitagawa's decomposition."
)
_NO_CONFOUNDER = "The split assumes that nothing unmeasured affects both the class and the outcome"
_ASSUMED = (
    "the class cannot change the covariates (if one was read off the image, it is a setting)",
    "the class marks every group's images alike: where it looks different for one group, that "
    "counts as selection, and selection that the groups share does not",
)
_NAMED = 3


def assumption(rests_on: Assumption, treatment: str) -> str:
    """What an estimate of selection rests on, as one sentence."""
    clauses = [f"that {text}" for text, holds in zip(_ASSUMED, rests_on, strict=True) if holds]
    if not clauses:
        return (
            "With no covariates, selection is zero by assumption, not by evidence: every row of a "
            f"group is taken to be equally likely to have {treatment}."
        )
    return f"{', '.join([_NO_CONFOUNDER, *clauses[:-1]])}, and {clauses[-1]}."


def assumed(fit: Fit) -> str:
    names = fit.names
    if fit.assumption is None:
        return ""
    if names.conditions and not any(fit.assumption):
        return (
            f"With no covariates beyond {', '.join(names.conditions)}, selection is zero by "
            "assumption; its estimate reflects only the models' misfit."
        )
    return assumption(fit.assumption, "each level of " * bool(names.classes) + names.treatment)


def rests_on(fit: Fit) -> str:
    """That selection depends on how its covariates are read; or nothing, if it does not."""
    if (found := fit.dependence.value) is None:
        return ""
    return (
        f"Selection rests on {listing(found.covariates)}, and would be "
        f"{_Phrases(fit).amount(found.selection)} if the covariates were read as settings: it "
        f"stands only if {fit.names.treatment} cannot change them, so not if they were read off "
        "the image."
    )


def meanings(names: Names) -> dict[str, str]:
    """What each term is."""
    y, d = names.outcome, names.treatment
    held = ", ".join(names.conditions)
    given = f" at the same {held}" if held else ""
    found = {
        "total": f"the gap in mean {y}",
        "baseline": f"the gap if no row had {d}",
        "prevalence": f"the part due to how many rows have {d}{given}",
        "effect": f"the part due to {d} changing {y} by a different amount{given}",
        "selection": f"the part due to which of a group's rows have {d}{given}",
        "distribution": f"the part due to the groups differing in {held}",
    }
    if names.classes:
        found["baseline"] = f"the gap if every row had {names.where(UNTREATED)}"
        found["prevalence"] = f"the part due to the mix of {d}"
        found["selection"] = f"the part due to which of a group's rows have which {d}"
    if not names.has_untreated:
        found["effect"] = f"the part due to {y} differing within the same {d}"
        found["effect"] += ", or within their pool" * bool(names.pooled)
    return found


def headline(fit: Fit, level: float, by_setting: pd.DataFrame | None) -> list[str]:
    """The sentences to quote: the gap, what carries it, the settings, and what is assumed."""
    say = _Phrases(fit)
    terms = fit.estimates.select(fit.terms).tidy(level=level).set_index("term", drop=False)
    behind = say.drivers(terms.loc["selection"]) if by_setting is None else say.settings(by_setting)
    gap = say.gap(terms.loc["total"], level)
    return list(filter(None, [gap, say.components(terms), behind, rests_on(fit), assumed(fit)]))


def reading(fit: Fit, table: pd.DataFrame, by_setting: pd.DataFrame | None) -> Iterator[str]:
    """How to read the tables. ``table`` is ``tidy()``."""
    names = fit.names
    y, d = names.outcome, names.treatment
    if fit.binary and fit.fitted is not None:
        yield f"The rates read {y} = {fit.correct_value} as a right answer (see correct_value)."
        keys = [Key("cell_mean", group, UNTREATED) for group in GROUPS]
        if names.has_untreated and not fit.untreated_was_set:
            alarms = abs(fit.by_arm.select(keys).values - (fit.correct_value or 0))
            if alarms.min() > 0.5:
                yield (
                    f"Most rows with {names.where(UNTREATED)} count as false alarms, so check that "
                    "reading. If the outcome marks errors, set correct_value; if it is the "
                    "prediction itself, decompose whether the prediction equals the class."
                )
    for term, sentence in _per_term(table, meanings(names)):
        yield sentence + (_largest_parts(fit, term) if names.classes else _from_errors(fit, term))
    if names.classes:
        yield (
            "by_class() has every class's parts. Their intervals are for one class at a time, so "
            "the largest of many may owe much to chance."
        )
    if by_setting is not None:
        splits = {
            "composition": f"the part of the gap among rows with {d} that goes with the groups "
            "having it in different settings",
            "within": "the rest of that gap, which remains in the same settings",
        }
        yield from (sentence for _, sentence in _per_term(by_setting, splits))
        yield (
            "The split by setting is descriptive, since a setting may merely reveal the group. It "
            "is another view of the gap, so do not add it to the components."
        )
    if fit.assumption is not None:
        yield from _caveats(fit)


def _caveats(fit: Fit) -> Iterator[str]:
    names, table = fit.names, fit.table
    y = names.outcome
    without = f"with {names.where(UNTREATED)}" if names.classes else f"without {names.treatment}"
    if fit.untreated_was_set:
        yield f"{y} is fixed at {table.outcome[0]:g} {without}, so there is no baseline component."
    elif table.constant:
        yield (
            f"{y} is {table.outcome[0]:g} in every row {without}, so baseline is exactly zero and "
            "three components remain."
        )
    elif fit.binary and names.has_untreated:
        yield (
            f"baseline reflects errors on rows {without} (false alarms). To count only misses of "
            "the class, set untreated_outcome (1 for an outcome such as correct, 0 for missed)."
        )
    if len(names.classes) > 2:
        yield OUR_EXTENSION
    if not table.kept.all():
        yield "Every term, total included, describes the rows left after trimming."
    split = fit.by_setting.value
    for group, label in enumerate(names.contrast.labels):
        own = [one for one in split.kinds if one.group == group] if split else []
        seen = {one.kind for one in own if one.rate == "recall"}
        if lacking := [one.kind for one in own if one.kind not in seen]:
            yield (
                f"{label} has no row with {names.treatment} in {listing(lacking)}. The gap there "
                "is taken to be as in the other kinds."
            )


def _per_term(table: pd.DataFrame, meanings: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    for row in table[table["term"].isin(meanings)].itertuples():
        unsure = " Its interval includes zero." if row.conf_low < 0 < row.conf_high else ""
        term = str(row.term)
        yield term, f"{term} ({row.estimate:+.3g}): {meanings[term]}.{unsure}"


def _from_errors(fit: Fit, term: str) -> str:
    if error_key(term, TREATED) not in fit.estimates.names:
        return ""
    misses, false_alarms = (fit.estimates[error_key(term, arm)] for arm in (TREATED, UNTREATED))
    if misses == 0:
        return " None of it comes from misses, and all from false alarms." if false_alarms else ""
    if false_alarms == 0:
        return " All of it comes from misses."
    return f" Of it, {misses:+.3g} comes from misses and {false_alarms:+.3g} from false alarms."


def _largest_parts(fit: Fit, term: str) -> str:
    if Key(term, GAP, 0) not in fit.by_arm.names:
        return ""
    parts = [(k, fit.by_arm[Key(term, GAP, arm)]) for arm, k in enumerate(fit.names.classes)]
    largest = sorted(parts, key=lambda pair: -abs(pair[1]))[:_NAMED]
    listed = ", ".join(f"{level} ({part:+.2g})" for level, part in largest if part)
    of = " of baseline plus effect" if term == "effect" and "baseline" in fit.terms else ""
    return f" The largest parts{of} are {listed}." if listed else ""


def _shown(row: Any) -> bool:
    return bool(row["conf_low"] * row["conf_high"] > 0)


@dataclass(frozen=True)
class _Phrases:
    fit: Fit

    def number(self, value: float) -> str:
        """In points for a 0/1 outcome, with a second decimal if some component is that precise."""
        if not self.fit.binary:
            return f"{value:+.3g}"
        errors = self.fit.estimates.select(self.fit.terms).errors
        return f"{100 * value:+.{2 if ((errors > 0) & (errors < 0.002)).any() else 1}f}"

    def amount(self, value: float) -> str:
        return self.number(value) + " points" * self.fit.binary

    def span(self, row: Any) -> str:
        return f"{self.number(row['conf_low'])} to {self.number(row['conf_high'])}"

    def estimate(self, row: Any) -> str:
        return f"{self.amount(row['estimate'])} ({self.span(row)})"

    def part(self, row: Any) -> str:
        """A component is easily taken to be about misses, so it says when it is not."""
        estimates, key = self.fit.estimates, error_key(row["term"], UNTREATED)
        mostly = key in estimates.names and estimates[key] / row["estimate"] > 0.5
        if mostly and row["term"] != "baseline":
            return f"{self.estimate(row)}, through false alarms more than misses"
        return self.estimate(row)

    def pair(self, quantity: str, arm: int | None = None) -> str:
        """A mean of the outcome in each group."""
        fit = self.fit
        form = ".1%" if fit.binary else ".4g"
        labels = fit.names.contrast.labels
        return " and ".join(
            f"{fit.estimates[Key(quantity, group, arm)]:{form}} for {labels[group]}"
            for group in (FOCAL, REFERENCE)
        )

    def gap(self, total: Any, level: float) -> str:
        fit, names = self.fit, self.fit.names
        mean = f"Mean {names.outcome}"
        if fit.untreated_was_set:
            mean = f"With {names.outcome} held fixed where {names.where(UNTREATED)}, its mean"
        text = (
            f"{mean} is {self.pair('outcome')}, a gap of {self.amount(total['estimate'])} "
            f"({100 * level:g}% interval {self.span(total)})"
        )
        if not _shown(total):
            text += " that could be chance"
        if Key("cell_mean", FOCAL, TREATED) in fit.estimates.names:
            text += f"; among rows with {names.treatment} it is {self.pair('cell_mean', TREATED)}"
        return f"{text}."

    def components(self, terms: pd.DataFrame) -> str:
        """Those that are shown, led by the largest on the gap's side; and selection in any case."""
        meaning = meanings(self.fit.names)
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
            clauses.append(f"{lead} is {term}, {meaning[term]}, at {self.part(first)}")
            for row in (row for row in shown if row is not first):
                verb = "adds" if row["estimate"] * first["estimate"] > 0 else "offsets it by"
                clauses.append(f"{row['term']} {verb} {self.part(row)}")
        else:
            clauses.append("No component differs clearly from zero")
        selection = terms.loc["selection"]
        if selection["std_error"] > 0 and not _shown(selection):
            clauses.append(
                f"selection, {meaning['selection']}, could be zero: its interval is "
                f"{self.span(selection)}{' points' if self.fit.binary else ''}"
            )
        return "; ".join(clauses) + "."

    def settings(self, table: pd.DataFrame) -> str:
        """What goes with the groups having the class in different settings."""
        fit, split = self.fit, self.fit.by_setting.value
        assert split is not None
        total, composition = table.iloc[0], table.iloc[1]
        along = composition["estimate"] * total["estimate"] > 0
        verb = "accounts for" if along else "works against it, by"
        text = (
            f"Among rows with {fit.names.treatment} the gap is {self.estimate(total)}, and the "
            f"difference in the groups' settings {verb} {self.estimate(composition)}"
        )
        if not _shown(composition):
            return f"{text}, an amount that could be chance."
        parts = {
            name: split.terms[part_of(name)] / composition["estimate"] for name in split.settings
        }
        if not parts:
            return f"{text}."
        name = max(parts, key=parts.__getitem__)
        if name == VECTORS:
            return f"{text}; the vectors show those settings, and discover() may name them."
        shares = " and ".join(
            f"{value:.0%} for {fit.names.contrast.labels[own.group]}"
            for own, value in zip(split.kinds, split.rates.values, strict=True)
            if (own.rate, own.kind) == ("share", name)
        )
        how = "most of all through" if len(parts) > 1 else "through"
        return f"{text}, {how} {quoted(name)}{f' ({shares})' if shares else ''}."

    def drivers(self, selection: Any) -> str:
        if self.fit.names.conditions or not _shown(selection) or not self.fit.drivers.value:
            return ""
        table = self.fit.drivers.value.table
        parts = table[
            (table["term"] != REMAINDER) & (table["estimate"] * selection["estimate"] > 0)
        ]
        if parts.empty:
            return ""
        return (
            f"The covariate that adds most to selection is {quoted(parts['term'].iloc[0])}, with "
            f"{self.amount(parts['estimate'].iloc[0])}."
        )
