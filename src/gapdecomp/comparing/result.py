"""The result of ``compare``."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd

from gapdecomp._typing import Array, Axes
from gapdecomp.comparing.changes import Changes, key_of, measures_in, outcome_weights, steps_of
from gapdecomp.comparing.matching import confounded, used_rows
from gapdecomp.decomposition.fit import Fit
from gapdecomp.decomposition.result import Decomposition
from gapdecomp.decomposition.score import FOCAL, GAP, REFERENCE
from gapdecomp.decomposition.wording import OUR_EXTENSION, Phrases, assumed, in_words
from gapdecomp.diagnostics import distinct
from gapdecomp.errors import GapDecompError
from gapdecomp.inference.bootstrap import inference_fact
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.intervals import Guard
from gapdecomp.inference.rates import RECALL, Rate
from gapdecomp.inputs import arguments
from gapdecomp.inputs.groups import Contrast
from gapdecomp.results import plots
from gapdecomp.results.base import Contrasted, Inferred
from gapdecomp.results.blocks import Block, Figure, Findings, Table
from gapdecomp.results.groups import Parts

PLOTS = ("components", "groups", "settings")
_SIDES = (FOCAL, REFERENCE, GAP)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FitComparison(Inferred, Contrasted):
    """How a gap and its components differ between models. See ``compare``.

    Every change is a model minus the first, and every gap is focal minus reference.
    """

    _contrast: Contrast
    _components: tuple[str, ...]
    _measures: list[Rate]
    _changes: Changes  # in the components and the measures
    _settings: Changes | None
    _named: bool  # whether there are settings, and none is an array
    _assumptions: tuple[str, ...]

    @classmethod
    def of(cls, results: Parts[Decomposition]) -> Self:
        fits = results.map(lambda result: result.fit)
        first, names, every = fits.first, fits.first.names, fits.fitted.values()
        used = used_rows(fits.fitted)
        measures = measures_in(first.with_rates().names, first.correct_value)
        keys = {key_of(measure, side): side for measure in measures for side in _SIDES}
        ranges = {k: Guard((), -(side == GAP), 1) for k, side in keys.items() if first.binary}
        wanted = list(dict.fromkeys([*first.terms, *keys]))
        own = fits.map(lambda fit: fit.with_rates().guarded({**ranges, **fit.estimates.guards}))
        steps = [steps_of(fit, outcome_weights(fit)) if fit.binary else {} for fit in every]
        changes = Changes.between(own.map(lambda part: part.select(wanted)), steps)

        splits = {k: s.terms for k, fit in fits.fitted.items() if (s := fit.by_setting.value)}
        settings = None
        if len(splits) == len(every) and len({frozenset(s.names) for s in splits.values()}) == 1:
            recalls = (step.get(key_of(RECALL, GAP), (0, 0)) for step in steps)
            of_split = [dict.fromkeys(("total", "within"), step) for step in recalls]
            settings = Changes.between(Parts(fits.columns, splits), of_split)
        outcomes = ", ".join(dict.fromkeys(fit.names.outcome for fit in every))
        terms = ", ".join(map(Phrases(first).glossed, first.terms[1:]))
        assumptions = [f"The total is the sum of {terms}.", *map(assumed, every)]
        assumptions += [OUR_EXTENSION * (len(names.classes) > 2)]
        passed_on = results.warnings("their own warnings")
        return cls(
            nobs=used.shape[1],
            _title=f"Comparison of {outcomes} ~ {names.treatment} | {names.contrast.column}",
            _facts=_facts(fits.fitted, used, changes.joint),
            diagnosed=distinct(confounded(fits.fitted, used), passed_on),
            _contrast=names.contrast,
            _components=first.terms,
            _measures=measures,
            _changes=changes,
            _settings=settings,
            _named=bool(settings and (own_split := first.by_setting.value) and own_split.named),
            _assumptions=tuple(filter(None, dict.fromkeys(assumptions))),
        )

    @property
    def models(self) -> list[str]:
        """The labels, starting with that of the model that the others are set against."""
        return list(self._changes.own.fitted)

    @property
    def estimates(self) -> Estimates:
        """The rows of ``tidy()``, named ``model: term``, with their joint covariance."""
        return self._changes.joint.select(self._changes.keys(self._components))

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """By ``model``, the change in each term since the first model."""
        return self._changes.tidy(self._components, level)

    def conf_int(self, *, level: float = 0.95) -> pd.DataFrame:
        """Columns ``conf_low`` and ``conf_high``, by ``model: term``."""
        return self.estimates.tidy(level=level).set_index("term")[["conf_low", "conf_high"]]

    def by_group(self, *, level: float = 0.95) -> pd.DataFrame:
        """The change in each group's mean ``outcome`` and in any rates, and in their gaps.

        Beside the usual columns are the values ``before`` (in the first model) and ``after``.
        """
        labels = (*self._contrast.labels, "difference")
        keys = {key_of(rate, side): rate.name for rate in self._measures for side in _SIDES}
        first, *later = ([own[key] for key in keys] for own in self._changes.own.fitted.values())
        table = self._changes.tidy(list(keys), level)
        table.insert(1, "group", [labels[side] for side in _SIDES] * (len(table) // len(_SIDES)))
        terms = list(keys.values()) * len(later)
        return table.assign(term=terms, before=first * len(later), after=np.ravel(later))

    def by_model(self, *, level: float = 0.95) -> pd.DataFrame:
        """Each model's own decomposition, the first included."""
        return self._changes.own.stack(lambda own: own.select(self._components).tidy(level=level))

    def by_setting(self, *, level: float = 0.95) -> pd.DataFrame:
        """The change in each term of the fits' ``by_setting()``."""
        if self._settings is None:
            raise GapDecompError("by_setting() needs the same settings= in every decomposition.")
        return self._settings.tidy(self._settings.own.first.names, level)

    def verdicts(self, *, level: float = 0.95) -> pd.DataFrame:
        """Say whether each gap narrowed in each model, and whether by levelling down.

        A gap has ``narrowed`` or ``widened`` if its size is shown to differ, and ``reversed`` if it
        is shown to have had both signs. One that changed but is shown to do none of these has
        ``shifted``; otherwise the verdict is ``unclear``. ``p_adjusted`` is the change's p-value,
        by Holm's method over the models.
        """
        columns = ["model", "term", "before", "after", "p_adjusted", "verdict", "levelling_down"]
        rows = [row for row, _ in self._judged(self._measures, level)]
        return pd.DataFrame(rows, columns=columns)

    def _judged(self, measures: list[Rate], level: float) -> list[tuple[Any, str]]:
        alpha, labels = 1 - arguments.number(level, "level", 0, 1), self._contrast.labels
        by_measure = [self._changes.verdicts(measure, labels, alpha) for measure in measures]
        return [verdict for of_model in zip(*by_measure, strict=True) for verdict in of_model]

    def plot(self, ax: Axes | None = None, *, kind: str = "components") -> Axes:
        """Draw the changes in the ``"components"``, ``"groups"`` or ``"settings"``."""
        views = {"components": self.tidy, "groups": self.by_group, "settings": self.by_setting}
        table = views[arguments.choice(kind, "kind", PLOTS)]()
        rows = table["term"] + ", " + table["group"] if kind == "groups" else table["term"]
        lines, names = pd.factorize(rows.map(in_words))
        ax = plots.axes(ax)
        plots.zero_line(ax)
        plots.dodged(ax, table, "model", lines, list(names))
        what = "each group, and in the gap" if kind == "groups" else "the gap"
        axis = f"model \N{MINUS SIGN} {self.models[0]}, with 95% interval"
        return plots.label(ax, f"Change in {what} ({self._contrast.gap})", axis)

    def _answer(self, level: float) -> list[str]:
        """A second rate among the same images, such as specificity, only mirrors the first."""
        first = {measure.among: measure for measure in reversed(self._measures)}.values()
        told = [measure for measure in self._measures if measure in first]
        return [sentence for _, sentence in self._judged(told, level)]

    def _brief(self, level: float) -> list[Block]:
        shown = ["model", "group", "term", "before", "after", "estimate", "conf_low", "conf_high"]
        groups = self.by_group(level=level)[shown].rename(columns={"estimate": "change"})
        tables = [Table("Change in each group", groups)]
        tables.append(Table("Change in the gap", self.tidy(level=level)))
        if self._named:
            split = self.by_setting(level=level)
            tables.append(Table("By setting", split.assign(term=split["term"].map(in_words))))
        return [*tables, Findings(self._assumptions)]

    def _figures(self) -> list[Figure]:
        kinds = [kind for kind in PLOTS if kind != "settings" or self._named]
        return [Figure(kind, partial(self.plot, kind=kind)) for kind in kinds]

    def _details(self, level: float) -> dict[str, pd.DataFrame]:
        views: dict[str, Any] = {"Change in each group": self.by_group, "Verdicts": self.verdicts}
        views |= {"By model": self.by_model, "By setting": self._named and self.by_setting}
        return {heading: view(level=level) for heading, view in views.items() if view}


def change_of(models: list[str]) -> str:
    return f"{models[1] if len(models) == 2 else 'each model'} - {models[0]}"


def _facts(fits: Mapping[str, Fit], used: Array, changes: Estimates) -> dict[str, str]:
    (label, first), *later = fits.items()
    shares = [
        f"{model} shares {(own & used[0]).sum():,} with {label} ({(used[0] & ~own).sum():,} only "
        f"in {label}, {(own & ~used[0]).sum():,} only in {model})"
        for (model, _), own in zip(later, used[1:], strict=True)
    ]
    rows = f"{used.shape[1]:,}, all shared" if used.all() else "; ".join(shares)
    inference = [
        inference_fact(changes, "paired influence functions", "", first.table.rows.clustered_by),
        "the classifiers are held fixed",
        "the fits' bootstrap draws are not used"
        * any(fit.estimates.draws is not None for fit in fits.values()),
        f"the verdicts allow for making {len(later)} comparisons (Holm), and the tables do not"
        * (len(later) > 1),
    ]
    facts = {
        "Gap": str(first.names.contrast),
        "Change": change_of(list(fits)),
        "Outcome": f"{first.correct_value} is right" if first.binary else "higher is better",
        "Rows": f"{rows}; matched by {first.table.keys.column or 'the order or index of the rows'}",
        "Weights": ", ".join(filter(None, dict.fromkeys(f.names.weights for f in fits.values()))),
        "Inference": "; ".join(filter(None, inference)),
    }
    return {name: text for name, text in facts.items() if text}
