"""The result of ``compare``."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from gapdecomp.comparing.changes import (
    Changes,
    GroupMeasure,
    ModelChange,
    Verdict,
    judge,
    measures_in,
)
from gapdecomp.comparing.disagreements import steps_of
from gapdecomp.comparing.matching import Sharing, differences, match
from gapdecomp.decomposition.fit import Fit
from gapdecomp.decomposition.result import Decomposition
from gapdecomp.decomposition.score import FOCAL, GAP, REFERENCE, Key
from gapdecomp.decomposition.wording import OUR_EXTENSION, assumed
from gapdecomp.diagnostics import distinct
from gapdecomp.errors import GapDecompError
from gapdecomp.inference import rates
from gapdecomp.inference.bootstrap import inference_fact
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.rare_events import Guard
from gapdecomp.inputs import arguments
from gapdecomp.inputs.groups import Contrast
from gapdecomp.results import plots
from gapdecomp.results.base import Contrasted, Inferred
from gapdecomp.results.blocks import Block, Figure, Findings, Table
from gapdecomp.results.groups import Parts

if TYPE_CHECKING:
    from matplotlib.axes import Axes

PLOTS = ("components", "groups", "settings")
_SIDES = (FOCAL, REFERENCE, GAP)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class FitComparison(Inferred, Contrasted):
    """How a gap and its components differ between models. See ``compare``.

    Every change is a model minus the first, and every gap is focal minus reference.
    """

    _contrast: Contrast
    _components: tuple[str, ...]
    _measures: list[GroupMeasure]
    _changes: Changes  # in the components and the measures
    _settings: Changes | None
    _assumptions: tuple[str, ...]

    @classmethod
    def of(cls, results: Parts[Decomposition]) -> FitComparison:
        fits = results.map(lambda result: result.fit)
        nobs, sharing = match(fits.fitted)
        first, names = fits.first, fits.first.names
        own = fits.map(Fit.with_rates)
        shared = set.intersection(*(set(part.names) for part in own.fitted.values()))
        measures = measures_in(list(shared), first.correct_value)
        keys = {measure.key(side): side for measure in measures for side in _SIDES}
        ranges = {k: Guard((), -(side == GAP), 1) for k, side in keys.items() if first.binary}
        wanted = list(dict.fromkeys([*first.terms, *keys]))
        steps = [steps_of(fit) for fit in fits.fitted.values()]
        changes = Changes.between(own.map(lambda part: part.select(wanted).guarded(ranges)), steps)

        splits = {k: s.terms for k, fit in fits.fitted.items() if (s := fit.by_setting.value)}
        alike = len({frozenset(terms.names) for terms in splits.values()}) == 1
        settings = None
        if alike and len(splits) == len(fits.fitted):
            recalls = (step.get(Key(rates.RECALL.name, GAP), (0, 0)) for step in steps)
            of_split = [dict.fromkeys(("total", "within"), step) for step in recalls]
            settings = Changes.between(Parts(fits.columns, splits), of_split)
        outcomes = ", ".join(dict.fromkeys(fit.names.outcome for fit in fits.fitted.values()))
        assumptions = [*map(assumed, fits.fitted.values())]
        assumptions += [OUR_EXTENSION] * (len(names.classes) > 2)
        return cls(
            nobs=nobs,
            _title=f"Comparison of {outcomes} ~ {names.treatment} | {names.contrast.column}",
            _facts=_facts(fits.fitted, nobs, sharing, changes),
            diagnosed=distinct(
                differences(fits.fitted, sharing), results.warnings("their own warnings")
            ),
            _contrast=names.contrast,
            _components=first.terms,
            _measures=measures,
            _changes=changes,
            _settings=settings,
            _assumptions=tuple(filter(None, dict.fromkeys(assumptions))),
        )

    @property
    def models(self) -> list[str]:
        """The labels, starting with that of the model that the others are set against."""
        return list(self._changes.own.fitted)

    @property
    def estimates(self) -> Estimates:
        """The rows of ``tidy()``, named ``model: term``, with their joint covariance."""
        return self._changes.select(self._components)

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
        keys = {measure.key(side): measure.name for measure in self._measures for side in _SIDES}

        def view(change: ModelChange) -> pd.DataFrame:
            before, after, difference, _ = (own.select(list(keys)) for own in change)
            table = difference.tidy(level=level).assign(before=before.values, after=after.values)
            table.insert(0, "group", [labels[side] for side in _SIDES] * len(self._measures))
            return table.assign(term=list(keys.values()))

        return self._changes.later.stack(view)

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
        records = [
            (v.model, v.measure.name, v.before, v.after, v.p_adjusted, v.verdict, v.levelling_down)
            for v in self._verdicts(level)
        ]
        columns = ["model", "term", "before", "after", "p_adjusted", "verdict", "levelling_down"]
        return pd.DataFrame(records, columns=columns)

    def _verdicts(self, level: float) -> list[Verdict]:
        alpha = 1 - arguments.number(level, "level", 0, 1)
        by_measure = [judge(self._changes, measure, alpha) for measure in self._measures]
        return [verdict for of_model in zip(*by_measure, strict=True) for verdict in of_model]

    def plot(self, ax: Axes | None = None, *, kind: str = "components") -> Axes:
        """Draw the changes in the ``"components"``, ``"groups"`` or ``"settings"``."""
        arguments.choice(kind, "kind", PLOTS)
        views = {"components": self.tidy, "groups": self.by_group, "settings": self.by_setting}
        table = views[kind]()
        rows = table["term"] + ", " + table["group"] if kind == "groups" else table["term"]
        lines, names = pd.factorize(rows)
        ax = plots.axes(ax)
        plots.zero_line(ax)
        plots.dodged(ax, table, "model", lines, list(names))
        what = "each group, and in the gap" if kind == "groups" else "the gap"
        axis = f"model \N{MINUS SIGN} {self.models[0]}, with 95% interval"
        return plots.label(ax, f"Change in {what} ({self._contrast.gap})", axis)

    def _brief(self, level: float) -> list[Block]:
        groups = self.by_group(level=level)
        shown = ["model", "group", "term", "before", "after", "estimate", "conf_low", "conf_high"]
        # A second rate among the same images, such as specificity, only mirrors the first.
        first = {rate.among: rate.name for rate in reversed(rates.RATES)}
        told = [v for v in self._verdicts(level) if v.measure.name in ("outcome", *first.values())]
        sentences = [verdict.describe(self._contrast.labels) for verdict in told]
        return [
            Table("Change in the gap", self.tidy(level=level)),
            Table("Change in each group", groups[shown].rename(columns={"estimate": "change"})),
            *self._by_setting(level),
            Findings([*sentences, *self._assumptions]),
        ]

    def _by_setting(self, level: float) -> list[Table]:
        return [Table("By setting", self.by_setting(level=level))] if self._settings else []

    def _figures(self) -> list[Figure]:
        kinds = [kind for kind in PLOTS if kind != "settings" or self._settings]
        return [Figure(kind, partial(self.plot, kind=kind)) for kind in kinds]

    def _details(self, level: float) -> list[Table]:
        return [
            Table("Change in each group", self.by_group(level=level)),
            Table("Verdicts", self.verdicts(level=level)),
            Table("By model", self.by_model(level=level)),
            *self._by_setting(level),
        ]


def change_of(models: list[str]) -> str:
    return f"{models[1] if len(models) == 2 else 'each model'} - {models[0]}"


def _facts(
    fits: Mapping[str, Fit], nobs: int, sharing: Mapping[str, Sharing], changes: Changes
) -> dict[str, str]:
    label, first = next(iter(fits.items()))
    shares = []
    for model, own in sharing.items():
        alone = {label: own.only_first, model: own.only_own}
        rest = ", ".join(f"{count:,} only in {name}" for name, count in alone.items() if count)
        shares.append(f"{model} shares {own.shared:,} with {label}" + (rest and f" ({rest})"))
    if all(own.shared == nobs for own in sharing.values()):
        shares = [f"{nobs:,}, all shared"]
    matched = f"matched by {first.table.keys.column or 'the order or index of the rows'}"
    clustered = first.names.cluster and f"clustered by {first.names.cluster}"
    clustered = first.table.rows.clustered_by if first.table.keys.places else clustered
    inference = [
        inference_fact(changes.joint, "paired influence functions", "", clustered),
        "the classifiers are held fixed",
        "the fits' bootstrap draws are not used"
        * any(fit.estimates.draws is not None for fit in fits.values()),
        f"the verdicts allow for making {len(sharing)} comparisons (Holm), and the tables do not"
        * (len(sharing) > 1),
    ]
    facts = {
        "Gap": str(first.names.contrast),
        "Change": change_of(list(fits)),
        "Outcome": f"{first.correct_value} is right" if first.binary else "higher is better",
        "Rows": "; ".join([*shares, matched]),
        "Weights": ", ".join(filter(None, dict.fromkeys(f.names.weights for f in fits.values()))),
        "Inference": "; ".join(filter(None, inference)),
    }
    return {name: text for name, text in facts.items() if text}
