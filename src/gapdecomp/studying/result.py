"""The result of ``study``."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gapdecomp.diagnostics import Diagnostic, notes_in
from gapdecomp.inference import rates
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.intervals import adjust_p_values
from gapdecomp.inputs import arguments
from gapdecomp.inputs.groups import Contrast
from gapdecomp.results import plots
from gapdecomp.results.base import Contrasted, Result
from gapdecomp.results.blocks import Block, Facts, Figure, Findings, Folded, Heading, Table
from gapdecomp.results.summary import Summary
from gapdecomp.studying.measuring import BASELINE, BOTH_RECALLS, Trial
from gapdecomp.training.comparison_result import compared_rates, terms_of

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_KEYS = ["construct", "model"]
_FOCAL, _REFERENCE, _GAP = terms_of(rates.RECALL)
_COMPONENTS = ["total", "baseline", "prevalence", "effect", "selection"]
_INTERVAL = ["conf_low", "conf_high"]
_LEAST_PART = 0.25  # of a gap, for a cause or a training set to be named
_NO_TERMS = Estimates((), np.zeros(0), np.zeros((0, 0)))
_BALANCED = {
    "class": "its prevalence in training",
    "feature": "its features in training",
    "both": "both prevalence and features",
}
_BRIEFLY = {"class": "prevalence", "feature": "features", "both": "both at once"}
_UNSETTLED = (
    "Unsettled does not mean no gap: any within the interval is possible. An interval is for one "
    "gap alone, and a verdict allows for all those tested (Holm)."
)
_READING = (
    "The cause is prevalence if the gap narrows once the construct is equally common in both "
    "groups' training images (the set 'class'). It is selection if the groups have it in different "
    "features, which are recognised unequally (the term composition). Each must account for a "
    "quarter of the gap. They can overlap, and neither rules out other causes.",
    "The set 'feature' makes the features equally common in each group, and 'both' does both. A "
    "set levels down if it lowers the better-served group's recall by more than it raises the "
    "other's.",
    "The components split the gap in accuracy over all images, with the features as the only "
    "setting. There, prevalence is arithmetic: one group has more of the harder images.",
    "Labels come from keywords and objects, and their mistakes count as the probe's. Read a sample "
    "with label(sample=), and try other definitions with label_gap.",
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GapStudy(Result, Contrasted):
    """Each construct's gap under each model, its cause, and what narrows it. See ``study``."""

    _contrast: Contrast
    _trials: dict[tuple[str, str], Trial]  # by construct and model
    _sizes: dict[str, int]
    _counts: list[tuple[str, str, int, int]]
    _thin: dict[tuple[str, str], Diagnostic]  # by construct and feature, or "" for all of it

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """By ``construct`` and ``model``, the gaps of probes that were trained on random sets.

        ``recall_gap`` is ``composition`` plus ``within``. The ``total`` gap in accuracy is the sum
        of the four terms after it. ``p_adjusted`` is Holm's, separately for each term.
        """
        others = [terms_of(rate)[-1] for rate in compared_rates() if rate != rates.RECALL]
        terms = [_GAP, "composition", "within", *others, *_COMPONENTS]
        tables = []
        for (construct, model), trial in self._trials.items():
            by_kind = "feature" in trial.levels
            own = [t for t in terms if by_kind or t not in ("composition", "within", "selection")]
            table = trial.levels[BASELINE].select(own).tidy(level=level)
            tables.append(table.assign(construct=construct, model=model))
        none = _NO_TERMS.tidy(level=level).assign(construct="", model="")
        table = pd.concat(tables or [none], ignore_index=True)
        table["p_adjusted"] = table.groupby("term")["p_value"].transform(adjust_p_values, "holm")
        return table[[*_KEYS, *table.columns.drop(_KEYS)]]

    def training(self, *, level: float = 0.95) -> pd.DataFrame:
        """By ``construct``, ``model`` and ``set``: the recall gap, and its change from random.

        Where that change passes Holm's adjustment (``p_adjusted``), ``narrowed`` flags a gap that
        is smaller by a quarter, and ``levelled_down`` a clear fall in the two recalls' sum.
        """
        arguments.number(level, "level", 0, 1)
        levels = [_FOCAL, _REFERENCE, *(terms_of(rates.FALSE_ALARM)[:2]), rates.ACCURACY.name]
        changes = ["change", "change_low", "change_high", "p_adjusted"]
        records = []
        for key, trial in self._trials.items():
            for design, own in trial.levels.items():
                gap = own.select([_GAP]).tidy(level=level).iloc[0][["estimate", *_INTERVAL]]
                change = [np.nan] * len(changes)
                if design != BASELINE:
                    table = trial.changes[design].select([_GAP]).tidy(level=level)
                    change = table.iloc[0][["estimate", *_INTERVAL, "p_value"]]
                rest = (*(own[term] for term in levels), self._sizes[key[0]])
                records.append((*key, design, *gap, *change, *rest))
        columns = [*_KEYS, "set", _GAP, *_INTERVAL, *changes, *levels, "size"]
        table = pd.DataFrame(records, columns=columns)
        table["p_adjusted"] = adjust_p_values(table["p_adjusted"], "holm")
        flags = np.array([self._judge(row, level) for row in table.itertuples()], bool)
        table["narrowed"], table["levelled_down"] = flags.reshape(-1, 2).T
        return table

    def _judge(self, row: Any, level: float) -> tuple[bool, bool]:
        if not row.p_adjusted < 1 - level:
            return False, False
        before, after = row.recall_gap - row.change, row.recall_gap
        change = self._trials[row.construct, row.model].changes[row.set]
        ahead = _FOCAL if before > 0 else _REFERENCE
        # An even trade is the usual outcome, so the sign of the estimate alone would be luck.
        _, (lost, gain) = change.select([ahead, BOTH_RECALLS]).intervals(level)
        levelled = rates.levels_down(before, after, ahead_lost=lost < 0, net_gain=gain)
        return abs(after) <= (1 - _LEAST_PART) * abs(before), levelled

    def verdicts(self, *, level: float = 0.95) -> pd.DataFrame:
        """By ``construct`` and ``model``: the recall gap, and a ``status`` of gap or unsettled.

        A gap has a ``cause``: prevalence, selection, both, or unsettled. ``narrowed_by`` names the
        sets that narrow it, and ``levelled_down_by`` those of them that level down.
        """
        terms = self.tidy(level=level).set_index([*_KEYS, "term"])
        records = []
        for key, sets in self.training(level=level).groupby(_KEYS, sort=False):
            gap = terms.loc[(*key, _GAP)]
            verdict = ["unsettled", "", "", ""]
            if gap.p_adjusted < 1 - level:
                mix = terms.reindex([(*key, "composition")]).iloc[0]
                evened = sets.set_index("set").loc["class"]
                prevalence, selection = (
                    own.p_adjusted < 1 - level and part / gap.estimate >= _LEAST_PART
                    for own, part in ((evened, -evened.change), (mix, mix.estimate))
                )
                narrowing = sets[sets["narrowed"]]
                cause = ("unsettled", "selection", "prevalence", "both")[2 * prevalence + selection]
                levelling = narrowing["set"][narrowing["levelled_down"]]
                verdict = ["gap", cause, ", ".join(narrowing["set"]), ", ".join(levelling)]
            first = sets.iloc[0][[_FOCAL, _REFERENCE, _GAP, *_INTERVAL]]
            records.append((*key, *first, gap.p_adjusted, *verdict))
        numbers = [_FOCAL, _REFERENCE, _GAP, *_INTERVAL, "p_adjusted"]
        words = ["status", "cause", "narrowed_by", "levelled_down_by"]
        return pd.DataFrame(records, columns=[*_KEYS, *numbers, *words])

    @property
    def counts(self) -> pd.DataFrame:
        """Each group's images with each ``construct``, and with each ``feature`` of it."""
        return pd.DataFrame(
            self._counts, columns=["construct", "feature", "n_focal", "n_reference"]
        )

    @property
    def too_thin(self) -> pd.DataFrame:
        """Each ``construct``, or ``feature`` of a tested one, with too few images.

        ``images_needed`` is the size of table that would have enough. It is missing if a group has
        none.
        """
        records = [(*key, str(why), why.values["needed"]) for key, why in self._thin.items()]
        table = pd.DataFrame(records, columns=["construct", "feature", "reason", "images_needed"])
        return table.astype({"images_needed": "Int64"})

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each recall gap under each training set, with 95% intervals."""
        table = self.training().rename(columns={_GAP: "estimate"})
        return self._draw(ax, table, "set", "Recall gap by training set")

    def _components(self, ax: Axes) -> Axes:
        table = self.tidy().query("term in @_COMPONENTS")
        return self._draw(ax, table, "term", "The gap in accuracy, and its components")

    def _draw(self, ax: Axes | None, table: pd.DataFrame, series: str, title: str) -> Axes:
        ax = plots.axes(ax)
        if table.empty:
            ax.set_axis_off()
            return plots.label(ax, "No construct has the images to be tested")
        lines, keys = pd.MultiIndex.from_frame(table[_KEYS]).factorize()
        plots.zero_line(ax)
        plots.dodged(ax, table, series, lines, [self._name(*key) for key in keys])
        return plots.label(ax, f"{title}, with 95% intervals", self._contrast.gap)

    def _name(self, construct: str, model: str) -> str:
        several = len({own for _, own in self._trials}) > 1
        return f"{construct} ({model})" if several else construct

    def _summary(self, facts: Facts, level: float) -> Summary:
        verdicts = self.verdicts(level=level)
        sets = self.training(level=level).groupby(_KEYS)
        stories = [
            self._story(row, sets.get_group((row.construct, row.model)), level)
            for row in verdicts.query("status == 'gap'").itertuples()
        ]
        blocks: list[Block] = [Heading(self._title, 1), Findings([self._headline(verdicts)])]
        blocks.append(self._cautions)
        if len(verdicts):
            unsettled = [_UNSETTLED] if len(stories) < len(verdicts) else []
            blocks += [Table("", self._overview(verdicts, level)), Findings([*stories, *unsettled])]
        if self._thin:
            blocks.append(Table("Too thin to test", self._shortages()))
        reading = [*(_READING if self._trials else ()), *notes_in(self.diagnosed)]
        blocks += [Facts("", facts.entries), Findings(reading)]
        return Summary.in_order(self._title, facts.entries, blocks)

    def _headline(self, verdicts: pd.DataFrame) -> str:
        tested, count = len(self._sizes), len({own for own, *_ in self._counts})
        if not tested:
            return "No construct has enough images to be tested."
        start = f"Constructs with enough images to be tested: {tested} of {count}."
        gaps = verdicts.query("status == 'gap'")
        if gaps.empty:
            return f"{start} No gap in recall is shown."
        said = []
        for behind, own in gaps.groupby(gaps[_GAP] < 0, sort=False):
            names = [
                name if len(rows) * tested == len(verdicts) else f"{name} ({', '.join(rows.model)})"
                for name, rows in own.groupby("construct", sort=False)
            ]
            said.append(f"for {self._contrast.labels[int(behind)]} in {', '.join(names)}")
        return f"{start} Recall is lower {'; and '.join(said)}."

    def _overview(self, verdicts: pd.DataFrame, level: float) -> pd.DataFrame:
        reference, focal = self._contrast.labels
        rows = [
            (
                row.construct,
                row.model,
                f"{row.recall_focal:.0%}, {row.recall_reference:.0%}",
                _points(row.recall_gap, row.conf_low, row.conf_high),
                "yes" if row.status == "gap" else row.status,
                self._causes(row),
                _remedies(row) if row.status == "gap" else "",
            )
            for row in verdicts.itertuples()
        ]
        numbers = [f"recall: {focal}, {reference}", f"points ({100 * level:g}% interval)"]
        return pd.DataFrame(
            rows, columns=[*_KEYS, *numbers, "gap?", "cause (share of it)", "narrowed by balancing"]
        )

    def _causes(self, verdict: Any) -> str:
        """Each with its estimated share, since a cause need not be the whole of the gap."""
        trial = self._trials[verdict.construct, verdict.model]
        parts = {
            "prevalence": -trial.changes["class"][_GAP],
            "selection": trial.levels[BASELINE]["composition"],
        }
        shares = [
            f"{cause} ({part / verdict.recall_gap:.0%})"
            for cause, part in parts.items()
            if verdict.cause in (cause, "both")
        ]
        return ", ".join(shares) or verdict.cause

    def _shortages(self) -> pd.DataFrame:
        rows = [
            (": ".join(filter(None, key)), reason, "unknown" if pd.isna(count) else f"{count:,}")
            for *key, reason, count in self.too_thin.itertuples(index=False)
        ]
        return pd.DataFrame(rows, columns=["construct", "reason", "images needed in all"])

    def _story(self, row: Any, sets: pd.DataFrame, level: float) -> str:
        """A gap's size, its cause, and what each training set that helps does to both groups."""
        (reference, focal), first = self._contrast.labels, sets.iloc[0]
        trial = self._trials[row.construct, row.model]
        prevalence = trial.shares.sum(axis=1)
        said = [
            f"{self._name(row.construct, row.model)}: a probe trained on {first['size']:,} random "
            f"images has a recall of {row.recall_focal:.0%} for {focal} and "
            f"{row.recall_reference:.0%} for {reference}, with false alarms of "
            f"{first.false_alarm_focal:.1%} and {first.false_alarm_reference:.1%}."
        ]
        if row.cause in ("prevalence", "both"):
            said.append(f"Its prevalence is {prevalence[1]:.1%} and {prevalence[0]:.1%}.")
        if row.cause in ("selection", "both"):
            part = trial.levels[BASELINE].select(["composition"]).tidy(level=level).iloc[0]
            mix, recalls = trial.shares / prevalence[:, None], trial.recalls.mean(axis=0)
            worse = int(row.recall_gap < 0)  # the kind that costs this group the most
            kind = ((mix[worse] - mix[1 - worse]) * (recalls.max() - recalls)).argmax()
            said.append(
                f"The mix of features accounts for {_points(*part[['estimate', *_INTERVAL]])} "
                f"points: {trial.kinds[kind]}, with a recall of {recalls[kind]:.0%}, is "
                f"{mix[1, kind]:.0%} of {row.construct} for {focal} and {mix[0, kind]:.0%} for "
                f"{reference}."
            )
        for own in sets[sets["narrowed"]].itertuples():
            said.append(
                f"Balancing {_BALANCED[own.set]} gives recalls of {own.recall_focal:.0%} and "
                f"{own.recall_reference:.0%}, a gap of "
                f"{_points(own.recall_gap, own.conf_low, own.conf_high)} and a change in it of "
                f"{_points(own.change, own.change_low, own.change_high)}"
                + (", which is levelling down." if own.levelled_down else ".")
            )
        if len(trial.kinds) == 1:
            said.append("Selection is untested, as the groups share too few features.")
        return " ".join(said)

    def _page(self, level: float) -> list[Block]:
        *findings, facts, reading = self.summary(level=level).blocks
        if not self._trials:
            return [*findings, facts, reading, *self._details(level)[-1:]]
        components = Figure("The gap in accuracy, and its components", self._components)
        return [
            *findings,
            Figure("Recall gap by training set", self.plot),
            facts,
            Folded("How to read it, and what it assumes", [reading]),
            Folded("The decomposition of the gap in accuracy", [components]),
            Folded("Full tables", self._details(level)),
        ]

    def _details(self, level: float) -> list[Table]:
        return [
            Table("Verdicts", self.verdicts(level=level)),
            Table("Gaps and components", self.tidy(level=level)),
            Table("Training sets", self.training(level=level)),
            Table("Too thin", self.too_thin),
            Table("Images", self.counts),
        ]


def _remedies(verdict: Any) -> str:
    levelling = verdict.levelled_down_by.split(", ")
    names = filter(None, verdict.narrowed_by.split(", "))
    return (
        ", ".join(_BRIEFLY[name] + " (levels down)" * (name in levelling) for name in names)
        or "none shown"
    )


def _points(estimate: float, low: float, high: float) -> str:
    form = "+z.0f" if high - low > 0.05 else "+z.1f"
    return f"{100 * estimate:{form}} ({100 * low:{form}} to {100 * high:{form}})"
