"""The result of ``study``."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import pandas as pd

from gapdecomp._typing import Axes
from gapdecomp.diagnostics import Diagnostic
from gapdecomp.inputs.groups import Contrast
from gapdecomp.results import plots
from gapdecomp.results.base import Contrasted, Result
from gapdecomp.results.blocks import Block, Figure, Findings, Table
from gapdecomp.studying.trials import BASELINE, Trial
from gapdecomp.training import comparison_result
from gapdecomp.training.comparison_result import INTERVAL, RECALL_GAP, RECALLS, in_words, points

_KEYS = ["construct", "model"]
_COMPONENTS = ["total", "baseline", "prevalence", "effect", "selection"]
_LEAST_PART = 0.25  # of a gap, for a cause or a training set to be named
_BALANCED = {"class": "prevalence", "feature": "features", "both": "both at once"}
_READING = (
    "Unsettled does not mean no gap: any within the interval is possible. An interval is for one "
    "gap alone, and a verdict allows for all those tested (Holm).",
    "The cause is prevalence if the gap narrows once the construct is equally common in both "
    "groups' training images. It is selection if the groups have it in different features, which "
    "are recognised unequally (composition, in tidy()). Each must account for a quarter of the "
    "gap. They can overlap, and neither rules out other causes.",
    "Levelling down lowers the better-served group's recall by more than it raises the other's.",
    "tidy() also splits the gap in accuracy over all images, with the features as the only "
    "setting. There, prevalence is arithmetic: one group has more of the harder images.",
    "Labels come from keywords and objects, and their mistakes count as the probe's. Read a sample "
    "with label(sample=), and try other definitions with label_gap.",
)


class _Verdict(NamedTuple):
    """One construct under one model. Only a gap that is shown has causes, or sets that narrow."""

    first: Any  # the baseline's row of ``training()``
    p_adjusted: float
    status: str
    causes: dict[str, float]  # each one's share of the gap
    narrowing: list[Any]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GapStudy(Result, Contrasted):
    """Each construct's gap under each model, its cause, and what narrows it. See ``study``."""

    _contrast: Contrast
    _trials: dict[tuple[str, str], Trial]  # by construct and model
    _counts: list[tuple[str, str, int, int]]
    _thin: dict[tuple[str, str], Diagnostic]  # by construct and feature, or "" for all of it

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """By ``construct`` and ``model``, the gaps of probes that were trained on random sets.

        ``recall_gap`` is ``composition``, the part due to the groups' mix of features, plus
        ``within``. The ``total`` gap in accuracy is the sum of the four terms after it.
        ``p_adjusted`` is Holm's, separately for each term.
        """
        shown = {}
        for key, trial in self._trials.items():
            own = trial.levels[BASELINE]
            first, *gaps = (term for term in own.names if term.endswith("_gap"))
            terms = [first, "composition", "within", *gaps, *_COMPONENTS]
            untested = () if len(trial.mix) > 1 else ("composition", "within", "selection")
            shown[key] = own.select([term for term in terms if term not in untested])
        return comparison_result.stacked(shown, _KEYS, level)

    def training(self, *, level: float = 0.95) -> pd.DataFrame:
        """By ``construct``, ``model`` and ``set``: the recall gap, and its change from random.

        Where that change passes Holm's adjustment (``p_adjusted``), ``narrowed`` flags a gap that
        is smaller by a quarter, and ``levelled_down`` a clear fall in the two recalls' sum.
        """
        trials = self._trials.items()
        levels = {(*key, d): own for key, trial in trials for d, own in trial.levels.items()}
        changes = {(*key, d): own for key, trial in trials for d, own in trial.changes.items()}
        table = comparison_result.recall_gaps(levels, changes, [*_KEYS, "set"], level, _LEAST_PART)
        return table.assign(size=[self._trials[key[:2]].size for key in levels])

    def verdicts(self, *, level: float = 0.95) -> pd.DataFrame:
        """By ``construct`` and ``model``: the recall gap, and a ``status`` of gap or unsettled.

        A gap has a ``cause``: prevalence, selection, both, or unsettled. ``narrowed_by`` names the
        sets that narrow it, and ``levelled_down_by`` those of them that level down.
        """
        shown, records = [*_KEYS, *RECALLS, *INTERVAL], []
        for first, p_adjusted, status, causes, narrowing in self._verdicts(level):
            only = next(iter(causes), "unsettled" if status == "gap" else "")
            cause = "both" if len(causes) > 1 else only
            down = [row for row in narrowing if row.levelled_down]
            sets = (", ".join(row.set for row in own) for own in (narrowing, down))
            records.append((*(getattr(first, c) for c in shown), p_adjusted, status, cause, *sets))
        words = ["status", "cause", "narrowed_by", "levelled_down_by"]
        return pd.DataFrame(records, columns=[*shown, "p_adjusted", *words])

    def _verdicts(self, level: float) -> Iterator[_Verdict]:
        terms = self.tidy(level=level).set_index([*_KEYS, "term"])
        for key, sets in self.training(level=level).groupby(_KEYS, sort=False):
            first, evened, *_ = sets.itertuples()
            gap, mix = terms.reindex([(*key, RECALL_GAP), (*key, "composition")]).itertuples()
            if not gap.p_adjusted < 1 - level:
                yield _Verdict(first, gap.p_adjusted, "unsettled", {}, [])
                continue
            parts = {"prevalence": (evened, -evened.change), "selection": (mix, mix.estimate)}
            causes = {
                cause: part / gap.estimate
                for cause, (test, part) in parts.items()
                if test.p_adjusted < 1 - level and part / gap.estimate >= _LEAST_PART
            }
            narrowing = list(sets[sets["narrowed"]].itertuples())
            yield _Verdict(first, gap.p_adjusted, "gap", causes, narrowing)

    @property
    def counts(self) -> pd.DataFrame:
        """Each group's images with each ``construct``, and with each ``feature`` of it."""
        columns = ["construct", "feature", "n_focal", "n_reference"]
        return pd.DataFrame(self._counts, columns=columns)

    @property
    def too_thin(self) -> pd.DataFrame:
        """Each ``construct``, or ``feature`` of a tested one, with too few images.

        ``images_needed`` is the size of table that would have enough, unless a group has none.
        """
        records = [(*key, str(why), why.values["needed"]) for key, why in self._thin.items()]
        table = pd.DataFrame(records, columns=["construct", "feature", "reason", "images_needed"])
        return table.astype({"images_needed": "Int64"})

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each recall gap under each training set, with 95% intervals."""
        table = self.training().rename(columns={RECALL_GAP: "estimate"})
        return self._draw(table, "set", "Recall gap by training set", ax)

    def _draw(self, table: pd.DataFrame, series: str, title: str, ax: Axes | None) -> Axes:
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

    def _answer(self, level: float) -> list[str]:
        tested, count = (len({own for own, *_ in keys}) for keys in (self._trials, self._counts))
        if not tested:
            return ["No construct has enough images to be tested."]
        behind: dict[str, list[str]] = {}
        for row in self.verdicts(level=level).query("status == 'gap'").itertuples():
            group = self._contrast.labels[int(row.recall_gap < 0)]
            behind.setdefault(group, []).append(self._name(row.construct, row.model))
        said = [f"Recall is lower for {who} in {', '.join(own)}." for who, own in behind.items()]
        enough = f"Constructs with enough images to be tested: {tested} of {count}."
        return [*(said or ["No gap in recall is shown."]), enough]

    def _brief(self, level: float) -> list[Block]:
        verdicts, (reference, focal) = list(self._verdicts(level)), self._contrast.labels
        overview = pd.DataFrame(
            {
                "construct": first.construct,
                "model": first.model,
                f"recall: {focal}": f"{first.recall_focal:.0%}",
                f"recall: {reference}": f"{first.recall_reference:.0%}",
                "points (interval)": points(first.recall_gap, first.conf_low, first.conf_high),
                "gap?": "yes" if status == "gap" else status,
                "cause (share of it)": ", ".join(f"{c} ({part:.0%})" for c, part in causes.items()),
                "narrowed by balancing": ", ".join(
                    _BALANCED[row.set] + " (levels down)" * row.levelled_down for row in narrowing
                ),
            }
            for first, _, status, causes, narrowing in verdicts
        )
        stories = [" ".join(self._story(own)) for own in verdicts if own.status == "gap"]
        reading = Findings([*stories, *_READING])
        blocks: list[Block] = [Table("", overview), reading] if verdicts else []
        return [*blocks, Table("Too thin to test", self.too_thin)] if self._thin else blocks

    def _story(self, verdict: _Verdict) -> Iterator[str]:
        """What the table has no room for: the evidence for a cause, and what each set does."""
        first, (reference, focal) = verdict.first, self._contrast.labels
        trial = self._trials[first.construct, first.model]
        yield (
            f"{self._name(first.construct, first.model)}: trained on {trial.size:,} random images, "
            f"a probe has false alarms of {first.false_alarm_focal:.1%} for {focal} and "
            f"{first.false_alarm_reference:.1%} for {reference}."
        )
        if "prevalence" in verdict.causes:
            yield f"Prevalence is {trial.prevalence[1]:.1%} and {trial.prevalence[0]:.1%}."
        if "selection" in verdict.causes:  # the kind that costs the worse-served group the most
            shortfall = trial.recalls - trial.recalls.max()
            kind = ((trial.mix[1] - trial.mix[0]) * shortfall * first.recall_gap).idxmax()
            yield (
                f"The feature {kind}, with a recall of {trial.recalls[kind]:.0%}, is "
                f"{trial.mix[1][kind]:.0%} of the construct for {focal} and "
                f"{trial.mix[0][kind]:.0%} for {reference}."
            )
        for row in verdict.narrowing:
            yield f"Balancing {_BALANCED[row.set]}, {in_words(row, self._contrast)}."
        if len(trial.mix) == 1:
            yield "Selection is untested, as the groups share too few features."
        elif not verdict.causes:
            yield "Neither prevalence nor selection is shown to be the cause."

    def _figures(self) -> list[Figure]:
        title, terms = "The gap in accuracy, and its components", self.tidy()
        draw = partial(self._draw, terms[terms["term"].isin(_COMPONENTS)], "term", title)
        figures = [Figure("Recall gap by training set", self.plot), Figure(title, draw)]
        return figures if self._trials else []

    def _details(self, level: float) -> dict[str, pd.DataFrame]:
        return {
            "Verdicts": self.verdicts(level=level),
            "Gaps and components": self.tidy(level=level),
            "Training sets": self.training(level=level),
            "Too thin to test": self.too_thin,
            "Images": self.counts,
        }
