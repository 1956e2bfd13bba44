"""A decomposition in sentences, in the user's own names."""

import re
from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp.decomposition.drivers import REMAINDER
from gapdecomp.decomposition.estimator import error_key
from gapdecomp.decomposition.fit import Assumption, Fit
from gapdecomp.decomposition.recall import part_of
from gapdecomp.decomposition.score import FOCAL, GROUPS, REFERENCE, TREATED, UNTREATED, Key
from gapdecomp.errors import listing, quoted

MINUS = "\N{MINUS SIGN}"
OUR_EXTENSION = (
    "Yu and Elwert's decomposition is for a binary treatment. Its extension to several classes is "
    "gapdecomp's own; without covariates it is Kitagawa's decomposition."
)
_ASSUMED = (
    "the class cannot change the covariates (one that was read off the image is a setting)",
    "the class looks alike in every group's images (if it looks different in one, that counts as "
    "selection; selection that the groups share does not)",
)
_SPLITS = {
    "composition": "mix of settings",
    "within": "same settings",
    "general": "mix outside the class",
    "class_specific": "mix in the class alone",
}
_RIGHT_ANSWER = re.compile(r"(?<![a-z])(?<!not.)(correct|accurate|accuracy)(?![a-z])", re.I)


def assumption(rests_on: Assumption, treatment: str) -> str:
    if not any(rests_on):
        return (
            "With no covariates, selection is zero by assumption, not by evidence: every row of a "
            f"group is taken to be equally likely to have {treatment}."
        )
    more = "".join(f", and that {text}" for text, on in zip(_ASSUMED, rests_on, strict=True) if on)
    first = "nothing unmeasured affects both the class and the outcome"
    return f"The split assumes that {first}{more}."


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
    other = Phrases(fit).signed(found.selection) + " points" * fit.binary
    return (
        f"Selection rests on {listing(found.covariates)}, and would be {other}, for "
        f"{fit.names.contrast.gap}, if the covariates were read as settings. It stands only if "
        f"{fit.names.treatment} cannot change them, so not if they were read off the image."
    )


def in_words(term: str) -> str:
    part = re.sub(r"^composition\[(.*)\]$", r"mix of settings: \1", term)
    return f"{_SPLITS[term]} ({term})" if term in _SPLITS else part


def is_shown(row: Any) -> bool:
    return bool(min(row["conf_low"] * row["estimate"], row["conf_high"] * row["estimate"]) > 0)


class Phrases:
    """The words for one fit. They tell of the focal group, so that their signs are the tables'."""

    def __init__(self, fit: Fit, level: float = 0.95) -> None:
        self.fit, self.names, self.level = fit, fit.names, level
        names, right = fit.names, fit.correct_value
        self.terms = fit.estimates.select(fit.terms).tidy(level=level).set_index("term", drop=False)
        self.without = [fit.by_arm[Key("potential", group, UNTREATED)] for group in GROUPS]
        named = names.correct_value_given or (right == 1 and _RIGHT_ANSWER.search(names.outcome))
        fixed_wrong = fit.untreated_was_set and round(self.without[0]) != right
        self.of_answers = fit.binary and bool(named) and not fixed_wrong
        self.measure, self.unit = f"mean {names.outcome}", "row"
        if self.of_answers:
            self.measure, self.unit = "accuracy" if right else "the error rate", "image"
        self.in_class = f"{self.measure} among {self.unit}s with {names.treatment}"
        if self.of_answers and right:
            self.in_class = f"recall of {names.treatment}"
        self.other, self.group = names.contrast.labels

    @property
    def meanings(self) -> dict[str, tuple[str, str]]:
        """Each term in a few words, and what brings it about."""
        names, unit = self.names, self.unit
        y, held = self.measure if self.of_answers else names.outcome, ", ".join(names.conditions)
        d, some = ("each " + names.treatment, "some " + names.treatment)
        none = f"every {unit} had {names.where(UNTREATED)}"
        if not names.classes:
            d = some = names.treatment
            none = f"no {unit} had {d}"
        moves, which = "raises", "which members of each group have"
        if self.of_answers:
            moves = "lowers" if self.fit.correct_value else moves
            which = "the kinds of image in which each group has"
        given = f", at the same {held}" if held else ""
        found = {
            "total": ("the whole gap", ""),
            "baseline": (f"the gap if {none}", f"{y} would differ by group even if {none}"),
            "prevalence": (
                f"how often each group has {d}{given}",
                f"one group has {some} more often{given}, and that raises or lowers {y}",
            ),
            "effect": (
                f"how much {d} changes {y} in each group{given}",
                f"{some} changes {y} more in one group's typical {unit}{given}",
            ),
            "selection": (
                f"{which} {d}{given}",
                f"one group has {some} more in just the {unit}s where it {moves} {y}",
            ),
            "distribution": (f"each group's {held}", f"the groups differ in {held}"),
        }
        if not names.has_untreated:
            same = f"within the same {names.treatment}" + ", or their pool" * bool(names.pooled)
            found["effect"] = (f"the gap {same}", f"{y} differs by group {same}")
        return found

    def glossed(self, term: str) -> str:
        return f"{term} ({self.meanings[term][0]})"

    def numbers(self, *values: float) -> list[str]:
        """Sizes, in points for a 0/1 outcome, with the decimals that keep them from looking 0."""
        binary = self.fit.binary
        sizes = np.abs(values) * (100 if binary else 1)
        told = np.isfinite(sizes) & (sizes > 0)
        orders = np.floor(np.log10(np.where(told, sizes, max(sizes[told], default=1))))
        usual = max(1 - orders.max(), 1) if binary else max(2 - orders.max(), 0)
        decimals = np.clip(-orders, usual, usual + 2).astype(int)
        return [f"{size:,.{own}f}" for size, own in zip(sizes, decimals, strict=True)]

    def signed(self, value: float) -> str:
        return (f"{100 * value:+.1f}" if self.fit.binary else f"{value:+.3g}").replace("-", MINUS)

    def size(self, row: Any, than: str = "", interval: str = "") -> str:
        """How much lower or higher, with the interval; or, if it is not shown, its range."""
        low, high = row["conf_low"], row["conf_high"]
        ways = ["lower" if end < 0 else "higher" for end in (low, high)]
        points = " points" * self.fit.binary
        if is_shown(row):
            size, *ends = self.numbers(row["estimate"], *sorted([low, high], key=abs))
            return f"{size}{points} {ways[0]}{than} ({f'{interval} '.lstrip()}{' to '.join(ends)})"
        first, last = self.numbers(low, high)
        text = f"anywhere from {first}{points} {ways[0]} to {last} {ways[1]}{than}"
        return text + f" ({interval})" * bool(interval)

    def makes(self, row: Any) -> str:
        return f"{'alone would' if is_shown(row) else 'could'} make it {self.size(row)}"

    def gap(self, total: Any, kind: str = "") -> str:
        """The first clause of all. ``kind`` qualifies the interval."""
        fit, lead = self.fit, ""
        if fit.fitted is not None and not fit.fitted.kept.all():
            lead = "among the rows left after trimming, "
        if fit.untreated_was_set:
            held = f"with {self.names.outcome} held fixed where {self.names.where(UNTREATED)}, "
            lead += "counting only misses, " if self.of_answers else held
        than = f" for {self.group} than for {self.other}"
        size = self.size(total, than, f"{kind}{100 * self.level:g}% interval")
        text = f"{lead}the data do not show a gap in {self.measure}: it could be {size}"
        return capital(f"{lead}{self.measure} is {size}" if is_shown(total) else text)

    def answer(self, recall: pd.DataFrame | None, mix: pd.DataFrame | None) -> list[str]:
        """The sentence to quote, and the few that must go with it. The tables split recall."""
        total, selection = self.terms.loc["total"], self.terms.loc["selection"]
        estimated = any(self.fit.assumption or [selection["std_error"] > 0])
        components = self.terms.drop(["total"] if estimated else ["total", "selection"])
        parts = [row for _, row in components.iterrows()]
        side = np.sign(total["estimate"]) * is_shown(total)
        adding = [row for row in parts if is_shown(row) and side * row["estimate"] > 0]
        lead = max(adding, key=lambda row: abs(row["estimate"]), default=None)
        led_by = "" if lead is None else lead["term"]
        text = self.gap(total)
        if lead is not None:
            ends = {row["term"]: side * row[["conf_low", "conf_high"]] for row in parts}
            chief = ends.pop(led_by).min() > max(own.max() for own in ends.values())
            text += f", {'chiefly' if chief else 'partly'} through {self.glossed(led_by)}"
            text += f", which {self.makes(lead)}" * (led_by == "selection") + self._errors(lead)
        elif side:
            text += ", though no one component is shown to add to that"
        if not estimated:
            text += "; without covariates, selection cannot be estimated"
        elif led_by != "selection":
            who = ("the data do not", "the data also") if side else ("nor do they", "but they do")
            text += f"; {who[is_shown(selection)]} show {self.glossed('selection')}, "
            text += f"which {self.makes(selection)}{self._errors(selection)}"
        others = [r for r in parts if is_shown(r) and r["term"] not in (led_by, "selection")]
        behind = self._driver() if recall is None else self._recall(recall, mix)
        found = [f"{text}.", rests_on(self.fit), self._levels(), behind, self._others(others)]
        return [sentence for sentence in found if sentence]

    def _errors(self, row: Any) -> str:
        """A component is easily taken to be about misses, so it says when it is not."""
        estimates, key = self.fit.estimates, error_key(row["term"], UNTREATED)
        if key not in estimates.names or not is_shown(row):
            return ""
        mostly = estimates[key] / row["estimate"] > 0.5
        if self.of_answers and row["term"] != "baseline":
            misses = estimates.select([error_key(row["term"], TREATED)]).tidy(level=self.level)
            if not is_shown(misses.iloc[0]):
                return ", though only with false alarms counted, and not in misses alone"
            return f", more by false alarms than by misses of {self.names.treatment}" * bool(mostly)
        there = f", mostly among rows without {self.names.treatment}"
        return there if mostly and row["term"] in ("effect", "selection") else ""

    def _levels(self) -> str:
        estimates, form = self.fit.estimates, ".1%" if self.fit.binary else ",.5g"
        sides = (FOCAL, REFERENCE)
        first, second = (f"{estimates[Key('outcome', g)]:{form}}" for g in sides)
        text = f"{self.measure} is {first} for {self.group} and {second} for {self.other}"
        if Key("cell_mean", FOCAL, TREATED) in estimates.names:
            both = " and ".join(f"{estimates[Key('cell_mean', g, TREATED)]:{form}}" for g in sides)
            text += f"; {self.in_class} is {both}"
        return capital("so counted, " * self.fit.untreated_was_set + f"{text}.")

    def _others(self, rows: list[Any]) -> str:
        clauses = [
            f"{verb} by {' and '.join(terms)}"
            for verb, side in (("lowered", -1), ("raised", 1))
            if (terms := [self.glossed(r["term"]) for r in rows if side * r["estimate"] > 0])
        ]
        text = f"Relative to {self.other}, {self.measure} for {self.group} is "
        return f"{text}{', and '.join(clauses)}." if clauses else ""

    def _recall(self, recall: pd.DataFrame, mix: pd.DataFrame | None) -> str:
        """What of its gap is selection, and what goes with the mix of any named settings."""
        total, effect, selection = (row for _, row in recall.iterrows())
        verb, than = "is" if is_shown(total) else "could be", f" for {self.group}"
        every = f"the gap if every {self.unit} had {self.names.treatment}"
        text = capital(
            f"{self.in_class} {verb} {self.size(total, than)}. In that gap, selection is "
            f"{'shown, and' if is_shown(selection) else 'not shown, but'} {self.makes(selection)}; "
            f"effect ({every}) {self.makes(effect)}."
        )
        if mix is None or (split := self.fit.by_setting.value) is None:
            return text + " discover() may name the settings." * is_shown(selection)
        composition = mix.set_index("term").loc["composition"]
        text += f" As a description, the groups' mix of settings {self.makes(composition)}"
        if not (is_shown(composition) and split.settings):
            return text + f", through {listing(split.settings, 3)}" * bool(split.settings) + "."
        name = max(split.settings, key=lambda s: split.terms[part_of(s)] / composition["estimate"])
        shares = " and ".join(
            f"{value:.0%} for {self.names.contrast.labels[own.group]}"
            for own, value in zip(split.kinds, split.rates.values, strict=True)
            if (own.rate, own.kind) == ("share", name)
        )
        how = "most of all through" if len(split.settings) > 1 else "through"
        return f"{text}, {how} {quoted(name)}{f' ({shares})' if shares else ''}."

    def _driver(self) -> str:
        selection = self.terms.loc["selection"]
        if self.names.conditions or not is_shown(selection) or not self.fit.drivers.value:
            return ""
        table = self.fit.drivers.value.table
        named = table[table["term"] != REMAINDER]
        adding = named[named["estimate"] * selection["estimate"] > 0]
        first = listing(adding["term"].head(1))
        return f"The covariate that adds most to selection is {first}." if first else ""

    def reading(self) -> Iterator[str]:
        fit, names, split = self.fit, self.names, self.fit.by_setting.value
        y, d, without = names.outcome, names.treatment, f"where {names.where(UNTREATED)}"
        yield from (f"{term} arises when {self.meanings[term][1]}." for term in fit.terms[1:])
        if split is not None and split.named:
            yield (
                "The split by settings only describes the gap, as a setting may merely reveal the "
                "group: do not add it to the components."
            )
        for group, label in enumerate(names.contrast.labels):
            own = [one for one in split.kinds if one.group == group] if split else []
            seen = {one.kind for one in own if one.rate == "recall"}
            if lacking := listing(one.kind for one in own if one.kind not in seen):
                yield f"{label} has no row with {d} in {lacking}, so the other kinds' gap is used."
        if fit.binary and fit.fitted is not None and not self.of_answers:
            yield f"The rates read {y} = {fit.correct_value} as a right answer (see correct_value)."
        counts_both = names.has_untreated and not fit.untreated_was_set and fit.fitted is not None
        if counts_both and fit.table.constant:
            yield f"{y} never varies {without}, so baseline is zero and three components remain."
        elif counts_both and (right := fit.correct_value) is not None:
            if min(abs(mean - right) for mean in self.without) > 0.5:
                yield (
                    f"Most rows {without} count as false alarms, so check that reading. If the "
                    "outcome marks errors, set correct_value; if it is the prediction itself, "
                    "decompose whether the prediction equals the class."
                )
            elif self.of_answers:
                yield f"False alarms count too. For misses alone, set untreated_outcome={right}."
        if text := assumed(fit):
            yield from [text] + [OUR_EXTENSION] * (len(names.classes) > 2)


def capital(text: str) -> str:
    return text[0].upper() + text[1:]
