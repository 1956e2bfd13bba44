"""The result of ``screen``, and the smallest gaps that a class could show."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from gapdecomp._typing import Array, Axes
from gapdecomp.decomposition.fit import Assumption
from gapdecomp.decomposition.score import FOCAL, REFERENCE, TREATED, UNTREATED
from gapdecomp.decomposition.wording import assumption
from gapdecomp.diagnostics import Diagnostics
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.intervals import Guard, Proportion, critical_value, rare_rates, reach
from gapdecomp.results import plots
from gapdecomp.results.blocks import Block, Findings, Table
from gapdecomp.results.groups import Against, with_adjusted

_SMALLEST = 1e-6
_HALVINGS = 16  # of the ratio of 1 to the smallest gap, which leaves 0.02%


def planned(sizes: Array, accuracy: float, false_alarms: bool) -> Estimates:
    """Terms with errors but no values, from the cells' ``sizes`` by group and arm.

    Without ``false_alarms``, the outcome is fixed where the class is absent.
    """
    if not sizes.all():
        return Estimates(("total",), np.array([np.nan]), np.array([[np.nan]]))
    spread = accuracy * (1 - accuracy)
    of_mean = spread / sizes
    of_mean[:, UNTREATED] *= false_alarms
    totals = sizes.sum(axis=1)
    shares = sizes[:, TREATED] / totals
    mixes = shares * (1 - shares)
    # The class's effect is unknown, so this takes the largest that the accuracy allows.
    from_shares = max(accuracy, 1 - accuracy) ** 2 * (mixes / totals).sum()
    from_effect = (shares[FOCAL] - shares[REFERENCE]) ** 2 * of_mean[REFERENCE].sum()
    # Selection is a multiple of a double difference, by group and class, in the class's effect.
    # That varies most if the settings decide the outcome outright, and those that help the class
    # to be found bring false alarms too.
    multiple = (1 + false_alarms) * mixes.prod() * totals.sum() / (mixes @ totals)
    variances = {
        "total": spread * (1 / totals).sum(),
        "baseline": of_mean[:, UNTREATED].sum(),
        "prevalence": from_effect + from_shares,
        "effect": shares[FOCAL] ** 2 * of_mean.sum(),
        "selection": multiple**2 * spread * (1 / sizes).sum(),
        "recall_gap": of_mean[:, TREATED].sum(),
    }
    terms = tuple(term for term, variance in variances.items() if variance)
    found = Estimates(terms, np.full(len(terms), np.nan), np.diag([variances[t] for t in terms]))
    if accuracy == 0.5:  # the error is then the largest that any gap can bring
        return found
    recalls = tuple(map(Proportion, (-1, 1), (accuracy, accuracy), sizes[:, TREATED]))
    return found.guarded({"recall_gap": Guard(recalls)})


def detectable(classes: Sequence[Estimates], power: float, alpha: float) -> Array:
    """For each class's terms in turn, the smallest true value that a two-sided test finds."""
    errors = np.concatenate([terms.errors for terms in classes])
    dfs = np.concatenate([terms.dfs for terms in classes])
    guards = [terms.guards.get(name, Guard()) for terms in classes for name in terms.names]
    of_gaps = [name != "prevalence" for terms in classes for name in terms.names]
    gaps = (critical_value(dfs, alpha / 2) - critical_value(dfs, power)) * errors
    if at := [i for i, guard in enumerate(guards) if guard.rates and of_gaps[i]]:
        own = (errors[at], dfs[at], [guards[i] for i in at], power, alpha)
        gaps[at] = np.maximum(_planted(-1, *own), _planted(1, *own))
    return gaps


def _planted(
    sign: int, errors: Array, dfs: Array, guards: Sequence[Guard], power: float, alpha: float
) -> Array:
    """The observed error would not do: near a perfect rate, any real gap brings a larger one.

    So a gap of this ``sign`` is planted about the pooled value of each guard's first two rates. It
    has the power if the test still rejects once chance has shrunk it by that quantile of its error,
    and by half a count.
    """
    coefficients, rates, sizes = np.transpose([guard.rates[:2] for guard in guards], (2, 1, 0))
    scale = np.abs(coefficients[0])
    upward = sign * np.sign(coefficients)  # how each rate moves with the gap
    pooled = np.average(rates, axis=0, weights=sizes)

    def variances(rates: Array) -> Array:
        return scale**2 * rates * (1 - rates) / sizes

    rest = np.maximum(errors**2 - variances(rates).sum(axis=0), 0)

    def found(gap: Array) -> Array:
        half = np.minimum(gap / scale, 1) / 2
        true = np.clip(pooled, half, 1 - half) + upward * half
        variance = np.maximum(rest + variances(true).sum(axis=0), np.finfo(float).tiny)
        luck = special.ndtri(power) * np.sqrt(variance) + scale / (2 * sizes.sum(axis=0))
        seen = np.clip(true - upward * luck * variances(true) / variance / scale, 0, 1)
        pairs = np.transpose([coefficients, seen, sizes]).tolist()
        moved = [
            Guard((Proportion(*first), Proportion(*second), *own.rates[2:]))
            for (first, second), own in zip(pairs, guards, strict=True)
        ]
        errors = np.sqrt(rest + variances(seen).sum(axis=0))
        return gap - luck > reach(errors, rare_rates(moved), dfs, alpha / 2, -sign)

    low, high = np.full(len(guards), _SMALLEST), np.ones(len(guards))
    for _ in range(_HALVINGS):
        middle = np.sqrt(low * high)
        enough = found(middle)
        low, high = np.where(enough, low, middle), np.where(enough, middle, high)
    return np.where(high < 1, high, np.inf)


DECOMPOSED = "decomposed"
TOO_THIN = "too thin"
CELLS = ("n_reference_without", "n_reference_with", "n_focal_without", "n_focal_with")
_TERMS = ("total", "baseline", "prevalence", "effect", "selection", "recall_gap")
_NUMBERS = ["estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high"]
_COUNTED = ["class", "group", "n_focal_with", "n_reference_with", "status"]
_DETECTABLE = ["detectable_recall_gap", "detectable_selection"]
_ESTIMATED = ["class", "group", "term", "estimate", "conf_low", "conf_high", "p_adjusted"]
_WHY = ["class", "status", "reason", "images_needed"]
_ALPHA = 0.05
_READING = (
    "A detectable gap is the smallest that a test would reliably find; a blank means that none "
    "could be. Unless a class is decomposed, it comes from the counts and the assumed accuracy. "
    "The total gap, over all images, is the sum of baseline (the gap if none had the class), "
    "prevalence (how often each group has it), effect (how much it changes the outcome) and "
    "selection (which of a group's images have it). So selection is small for a rare class."
)


@dataclass(frozen=True, eq=False)
class Screened:
    """One class in one pair of groups. Unless it is decomposed, its terms have only errors."""

    sizes: Array  # by group and arm
    status: str
    terms: Estimates
    reasons: Diagnostics = ()  # why it is not decomposed, or else why to doubt it
    diagnosed: Diagnostics = ()
    assumption: Assumption | None = None


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Screen(Against[Screened]):
    """Counts, detectable gaps and decompositions by class. See ``screen``."""

    _power: float
    _adjust: str

    def _detectable(self, alpha: float) -> Array:
        """For each row of ``tidy()``; NaN if no gap that is possible could be found."""
        parts = self._parts.fitted.values()
        gaps = detectable([part.terms for part in parts], self._power, alpha)
        of_rates = [part.status != DECOMPOSED or bool(part.terms.guards) for part in parts]
        most = np.repeat(np.where(of_rates, 1, np.inf), [len(part.terms.names) for part in parts])
        return np.where((gaps > 0) & (gaps <= most), gaps, np.nan)

    @property
    def table(self) -> pd.DataFrame:
        """A row per class and group: cell sizes, status, reason, images needed, detectable gaps."""
        gaps, records = iter(self._detectable(_ALPHA)), []
        for key, part in self._parts.fitted.items():
            needed = (one.values["needed"] for one in part.reasons if one.code == "too_thin")
            by_term = {term: next(gaps) for term in part.terms.names}
            about = (part.status, " ".join(map(str, part.reasons)), next(needed, None))
            records.append((*key, *part.sizes.flat, *about, *map(by_term.get, _TERMS)))
        kinds = {"images_needed": "Int64"} | {f"detectable_{term}": "float" for term in _TERMS}
        columns = ["class", "group", *CELLS, "status", "reason", *kinds]
        return pd.DataFrame(records, columns=columns).astype(kinds)

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """A row per ``class``, ``group`` and ``term``. Only a decomposed class has estimates.

        Beside the usual columns are ``status``, ``p_adjusted``, and the smallest gap that is
        ``detectable`` in one test. ``detectable_adjusted`` allows for all the tests that were made.
        Either is missing where not even a gap of 1 could be detected.
        """
        table = self._parts.stack(lambda p: p.terms.tidy(level=level).assign(status=p.status))
        table.loc[table["status"] != DECOMPOSED, _NUMBERS] = np.nan
        table = table[["class", "group", "term", "status", *_NUMBERS]]
        tests = max(1, sum(part.status != TOO_THIN for part in self._parts.fitted.values()))
        alone, among_all = self._detectable(_ALPHA), self._detectable(_ALPHA / tests)
        table = with_adjusted(table, "term", self._adjust)
        return table.assign(detectable=alone, detectable_adjusted=among_all)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each class's recall gap, if it has one, over the range too small to detect."""
        ax = plots.axes(ax)
        gaps = self.tidy().query("term == 'recall_gap'")
        rows = self.table[["class", "group", "status"]].merge(gaps, how="left")
        rows = rows.sort_values(["estimate", "detectable"], ignore_index=True)
        thin = rows["status"] == TOO_THIN
        reach = rows["detectable"].clip(upper=1).fillna(1)
        for own, colour, text in (
            (reach[~thin], "0.88", f"too small to detect at {self._power:.0%} power"),
            (reach[thin], "#f6dcc8", "too thin to decompose"),
        ):
            if len(own):
                ax.barh(own.index, 2 * own, 0.8, -own, color=colour, label=text)
        names = rows["class"] + (", " + rows["group"].astype(str) if self.focal is None else "")
        clear = rows["p_adjusted"] < _ALPHA
        plots.forest(ax, rows, names, np.where(clear, plots.BLUE, "0.55"))
        ax.tick_params(axis="y", labelsize=9)
        ax.use_sticky_edges = False
        plots.legend(ax)
        title = "Recall gaps that these counts could miss"
        if rows["estimate"].notna().any():
            title = "Recall gaps, with 95% intervals"
        title += "; blue where the adjusted p is under 0.05" * int(clear.any())
        focal = "group" if self.focal is None else self.focal
        plots.label(ax, title, f"recall gap, {focal} \N{MINUS SIGN} {self.reference}")
        if (~thin).any():  # a class that is too thin would stretch the axis to all of -1 to 1
            ends = rows[["conf_low", "conf_high"]].abs().max().fillna(0)
            widest = 1.3 * max(reach[~thin].max(), *ends)
            ax.set_xlim(*np.clip(ax.get_xlim(), -widest, widest))
        return ax

    def _answer(self, level: float) -> list[str]:
        gaps, parts = self.tidy(level=level).query("term == 'recall_gap'"), self._parts.fitted
        enough = sum(part.status != TOO_THIN for part in parts.values())
        what = "Classes" if self.focal is not None else "Pairs of a class and a group"
        said = [f"{what} with enough images to be decomposed: {enough:,} of {len(parts):,}."]
        for group, own in gaps[gaps["p_adjusted"] < 1 - level].groupby("group", sort=False):
            each = ", ".join(own["class"] + own["estimate"].map(" ({:+.3g})".format))
            said.append(f"The recall gap, {group} minus {self.reference}, is clear for {each}.")
        if gaps["estimate"].notna().any() and len(said) == 1:
            said.append("No recall gap is shown, but one that is not detectable may be there.")
        return said

    def _brief(self, level: float) -> list[Block]:
        counts, found = self.table, self.tidy(level=level).query("status == @DECOMPOSED")
        tables = [Table("Classes", counts[[*_COUNTED, *_DETECTABLE]])]
        tables += [Table("Decompositions", found[_ESTIMATED])] if len(found) else []
        said = [
            f"{name}, {status}: {reason.rstrip('.')}"
            + ("." if pd.isna(needed) else f" (about {needed:,} images in all, at these rates).")
            for name, status, reason, needed in counts[_WHY].itertuples(index=False)
            if reason
        ]
        assumed = dict.fromkeys(part.assumption for part in self._parts.fitted.values())
        said += [_READING, *(assumption(own, "the class") for own in assumed if own is not None)]
        return [*tables, Findings(said)]

    def _details(self, level: float) -> dict[str, pd.DataFrame]:
        return {"Counts and detectable gaps": self.table}
