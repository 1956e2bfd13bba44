"""The result of ``compare_repairs``."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

from gapdecomp._typing import Axes
from gapdecomp.errors import GapDecompError, listing
from gapdecomp.inputs import arguments
from gapdecomp.inputs.frames import resolve
from gapdecomp.repairs.fitted import RepairedClassifier
from gapdecomp.repairs.measures import ACCURACY, COST, GAPS, WORST_CELL, Verdicts
from gapdecomp.repairs.methods import BY_GROUP, CLASS_LABELS, GROUP_IN_USE, INFERRED, INFERS
from gapdecomp.results import plots
from gapdecomp.results.base import Result
from gapdecomp.results.blocks import Block, Figure, Findings, Table

_TIDY = ["estimate", "std_error", "statistic", "p_value", "conf_low", "conf_high", "p_adjusted"]
_LABELS = {gap: f"{rate.label.removesuffix(' rate')} gap" for gap, rate in GAPS.items()}
_CHOICES = {
    "The best repair": (),
    "The best that needs no one's group in use": (GROUP_IN_USE,),
    "The best that needs no class labels": (CLASS_LABELS,),
}
_READING = (
    "Brackets hold the interval for a change, in points. "
    "A cell is one group's images with the class, or without it. The best repair has the highest "
    "accuracy in its worst cell; balanced accuracy is the cells' mean. A gap is the highest "
    "group's rate minus the lowest's, so chance alone keeps it above zero. AUCs are within groups."
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class RepairComparison(Result):
    """Repairs of a classifier, scored on held-out images. See ``compare_repairs``."""

    verdicts: Verdicts  # for the package's own use
    _by_class: pd.DataFrame
    _rates: pd.DataFrame
    _skipped: pd.DataFrame
    _predictions: dict[str, pd.DataFrame]
    _classifiers: dict[tuple[str, str], RepairedClassifier]

    @property
    def table(self) -> pd.DataFrame:
        """A row for each method, from the baseline on: its measures, flags and needs."""
        return self._table(0.95)

    @property
    def best(self) -> str | None:
        """The method with the highest worst cell, of those that clearly raise it; or None."""
        return self.verdicts.best(0.95)

    @property
    def skipped(self) -> pd.DataFrame:
        """The classes that could not be compared: ``class, reason``."""
        return self._skipped.copy()

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each ``method`` minus the baseline, in each measure (``term``), with paired intervals.

        ``p_adjusted`` allows for the number of methods. An interval is for its row alone.
        """
        arguments.number(level, "level", 0, 1)
        records = []
        for method, measure in product(self.verdicts.others, self.verdicts.reported):
            change = self.verdicts.change(method, measure)
            error = np.nan if np.isnan(change.value) else change.error
            test = (change.value / error if error else np.nan, change.p_value)
            ends = np.clip(change.interval(level), -1, 1)
            adjusted = self.verdicts.adjusted[measure][method]
            records.append((method, measure, change.value, error, *test, *ends, adjusted))
        return pd.DataFrame(records, columns=["method", "term", *_TIDY])

    def measures(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each method's own measures: ``method, term, estimate, conf_low, conf_high``."""
        arguments.number(level, "level", 0, 1)
        records = [
            (method, measure, own[measure].value, *np.clip(own[measure].interval(level), 0, 1))
            for method, own in self.verdicts.measures.items()
            for measure in self.verdicts.reported
        ]
        return pd.DataFrame(records, columns=["method", "term", "estimate", *_TIDY[4:6]])

    def by_class(self) -> pd.DataFrame:
        """The measures of every ``class`` and ``method``, of which the others are means."""
        return self._by_class.copy()

    def rates(self) -> pd.DataFrame:
        """By ``class, method, group``: a column for each rate, and ``n_with, n_without``."""
        return self._rates.copy()

    def predictions(self, method: str) -> pd.DataFrame:
        """A method's held-out predictions: a 0/1 column for each class, with the data's index."""
        arguments.choice(method, "method", list(self._predictions))
        return self._predictions[method].astype(int)

    def classifier(self, method: str | None = None, name: str | None = None) -> RepairedClassifier:
        """A method, by default the ``best``, fitted on all the images. ``name`` is the class."""
        methods, names = (list(dict.fromkeys(own)) for own in zip(*self._classifiers, strict=True))
        if (method := method or self.best) is None:
            raise GapDecompError(
                f"No method is clearly better than {self.verdicts.baseline}. To have one anyway, "
                f"name it (--save-method on the command line): {listing(methods, 20)}."
            )
        arguments.choice(method, "method", methods)
        if name is None and len(names) > 1:
            raise GapDecompError(f"Name the class too, one of {listing(names)}.")
        name = names[0] if name is None else arguments.choice(resolve(name, names), "name", names)
        return self._classifiers[method, name]

    def plot(self, ax: Axes | None = None, *, kind: str = "changes") -> Axes:
        """Draw the ``"changes"`` from the baseline, or the worst cell's ``"tradeoff"``."""
        if arguments.choice(kind, "kind", ("changes", "tradeoff")) == "tradeoff":
            return self._tradeoff(plots.axes(ax))
        ax = plots.axes(ax)
        labels = {WORST_CELL: "worst cell", **_LABELS, ACCURACY: "accuracy"}
        drawn = self.tidy().set_index("term").loc[list(labels)].rename(labels).reset_index()
        plots.zero_line(ax)
        plots.grouped_forest(ax, drawn, "method", self.verdicts.others, "term")
        x = f"change from {self.verdicts.baseline}, with 95% interval"
        return plots.label(ax, "Repairs, on held-out images", x)

    def _tradeoff(self, ax: Axes) -> Axes:
        table, gaps = self.table, self.verdicts.gaps
        x, y = table[gaps].mean(axis=1), table[WORST_CELL]
        labelled = np.array([CLASS_LABELS in needs for needs in self.verdicts.needs.values()])
        for name, chosen, colour, marker in (
            ("no class labels", ~labelled, plots.BLUE, "o"),
            ("class labels", labelled, plots.ORANGE, "D"),
        ):
            if chosen.any():
                ax.scatter(x[chosen], y[chosen], s=22, c=colour, marker=marker, label=name)
        ax.scatter(x[:1], y[:1], s=130, facecolors="none", edgecolors=plots.RED, label="baseline")
        ax.axhline(0.5, color=plots.GREY, linewidth=0.8, linestyle=":", label="a coin")
        plots.legend(ax)
        plots.name_points(ax, x, y, table["method"], far=True)
        mean = "mean of the " + " and the ".join(_LABELS.values())
        return plots.label(ax, "Repairs: the best lie at the top left", mean, "worst cell")

    def _table(self, level: float) -> pd.DataFrame:
        verdicts = self.verdicts
        return pd.DataFrame(
            {
                "method": method,
                **{measure: verdicts.value(method, measure) for measure in verdicts.reported},
                "narrows": verdicts.narrows(method, level),
                "levelling_down": verdicts.levels_down(method, level),
                "needs": ", ".join(needs),
            }
            for method, needs in verdicts.needs.items()
        )

    def _answer(self, level: float) -> list[str]:
        verdicts = self.verdicts
        leads = {verdicts.best(level, needs): lead for lead, needs in reversed(_CHOICES.items())}
        bests = dict.fromkeys(verdicts.best(level, needs) for needs in _CHOICES.values())
        said = [f"{leads[m]} is {m}. {_outcome(verdicts, m, level)}" for m in bests if m]
        if not any(verdicts.informative(method, level) for method in verdicts.measures):
            said.append(
                "Within the groups, no method does clearly better than a coin, so none is a "
                "repair. The vectors may not belong to these rows, or may tell of the class only "
                "through the group."
            )
        elif not said:
            said.append(
                f"No method clearly serves the worst cell better than {verdicts.baseline}, beats a "
                f"coin, and costs at most {100 * COST:g} point of balanced accuracy."
            )
        for gap, (sign, word) in product(verdicts.gaps, ((-1, "narrower"), (1, "wider"))):
            if own := [m for m in verdicts.others if verdicts.direction(m, gap, level) == sign]:
                said.append(f"The {_LABELS[gap]} is clearly {word} with {', '.join(own)}.")
        if down := [method for method in verdicts.others if verdicts.levels_down(method, level)]:
            said.append(
                f"Levelling down: with {', '.join(down)} a gap is narrower, but those who were "
                "better served lost more than the others gained, or it is no better than a coin."
            )
        return said

    def _brief(self, level: float) -> list[Block]:
        table, shown = self._table(level), self.verdicts.reported
        measures = Table("On held-out images", table[["method", *shown]])
        return [measures, Table("Verdicts", table.drop(columns=shown)), Findings([_READING])]

    def _figures(self) -> list[Figure]:
        tradeoff = Figure("The worst cell and the gaps", lambda ax: self.plot(ax, kind="tradeoff"))
        return [Figure("Each method's changes from the baseline", self.plot), tradeoff]

    def _details(self, level: float) -> dict[str, pd.DataFrame]:
        return {
            "Changes from the baseline": self.tidy(level=level),
            "Measures": self.measures(level=level),
            "By class": self.by_class(),
            "Rates": self.rates(),
            "Skipped": self.skipped,
        }


def _outcome(verdicts: Verdicts, method: str, level: float) -> str:
    moves = []
    for measure, label in {WORST_CELL: "worst cell's accuracy", **_LABELS}.items():
        before, after = (verdicts.value(own, measure) for own in (verdicts.baseline, method))
        low, high = 100 * np.array(verdicts.change(method, measure).interval(level))
        unit, interval = " points" if measure in GAPS else "%", f"{low:+.1f} to {high:+.1f}"
        moves.append(f"the {label} from {100 * before:.1f} to {100 * after:.1f}{unit} ({interval})")
    averaged = f", and averaged over the {verdicts.classes} classes," * (verdicts.classes > 1)
    alarms = [verdicts.false_alarms[own] for own in (verdicts.baseline, method)]
    accuracy = [verdicts.value(own, ACCURACY) for own in (verdicts.baseline, method)]
    return (
        f"On held-out images{averaged} it took {', '.join(moves)}. Over all groups, false alarms "
        f"went from {alarms[0]:.1%} to {alarms[1]:.1%}, and accuracy from {accuracy[0]:.1%} to "
        f"{accuracy[1]:.1%}."
        + f" {BY_GROUP}" * (GROUP_IN_USE in verdicts.needs[method])
        + f" {INFERS}" * (INFERRED in verdicts.needs[method])
    )
