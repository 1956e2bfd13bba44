"""The result of ``discover``."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gapdecomp.errors import GapDecompError, listing, quoted, suggestion
from gapdecomp.explanation.discovery import wording
from gapdecomp.explanation.discovery.findings import FoundSetting, SettingSearch
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inputs.frames import resolve
from gapdecomp.inputs.groups import Contrast
from gapdecomp.results import plots
from gapdecomp.results.base import Contrasted, Inferred
from gapdecomp.results.blocks import Block, Findings, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MEASURES = ["share_focal", "share_reference", "outcome_inside", "outcome_outside", "contribution"]
_INTERVAL = ["conf_low", "conf_high"]


def settings_table(settings: Sequence[FoundSetting], level: float) -> pd.DataFrame:
    """The columns of ``Discovery.table``."""
    records = [
        [s.name, *(getattr(s, m) for m in _MEASURES), *s.interval(level), s.p_value, s.confirmed]
        for s in settings
    ]
    numbers = [*_MEASURES, *_INTERVAL, "p_value"]
    table = pd.DataFrame(records, columns=["setting", *numbers, "confirmed"])
    return table.astype({**dict.fromkeys(numbers, float), "confirmed": bool})


@dataclass(frozen=True)
class Origin:
    """What a discovery was asked: its class, if any, and which of the sources it was given."""

    class_name: str | None
    untreated: Any
    among: str  # the rows searched, in words
    marks_errors: bool
    had_embeddings: bool
    had_captions: bool
    positive: Any = None  # the class, if it is one level of its column


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Discovery(Inferred, Contrasted):
    """The settings behind a gap, as tested on held-out rows. See ``discover``.

    ``search`` has the settings with their rules, for analyses that build on them.
    """

    search: SettingSearch
    origin: Origin

    @property
    def _contrast(self) -> Contrast:
        return self.search.contrast

    @property
    def estimates(self) -> Estimates:
        """The settings' contributions, with the delta method's covariance."""
        return self.search.estimates

    @property
    def table(self) -> pd.DataFrame:
        """A row per tested setting: confirmed ones first, and then by the size of the contribution.

        Every number is from the held-out rows. ``p_value`` is adjusted over this table by Holm's
        method; the 95% intervals are not.
        """
        return settings_table(self.search.carried, 0.95)

    @property
    def equally_common(self) -> pd.DataFrame:
        """The settings that change the outcome, but are not shown to differ between the groups."""
        return self._equally_common(0.95)

    @property
    def synonyms(self) -> dict[str, list[str]]:
        """For each setting, the candidates merged into it, the closest first."""
        return {setting.name: list(setting.synonyms) for setting in self.search.settings}

    @property
    def loosely_named(self) -> list[str]:
        """The settings that no word fits, which are numbered. Their ``members`` stand for them."""
        return [setting.name for setting in self.search.settings if setting.loosely_named]

    @property
    def coinciding(self) -> list[str]:
        """The candidates that almost coincide with a group, and so only rename the gap."""
        return list(self.search.coinciding)

    @property
    def held_out(self) -> list[Any]:
        """The ids of the rows on which the settings were tested."""
        return list(self.search.ids[self.search.held_out].tolist())

    def members(self, setting: str) -> list[Any]:
        """The ids of a setting's rows, in both halves; for a score, from the highest down.

        Without a column of ids, they are the labels of the table's index.
        """
        known = {found.name: found for found in self.search.settings}
        name = resolve(setting, known) if isinstance(setting, str) else None
        if name not in known:
            raise GapDecompError(
                f"{quoted(setting)} is not among the settings found "
                f"({listing(known, 15) or 'there are none'})." + suggestion(str(setting), known)
            )
        return list(self.search.ids[known[name].members].tolist())

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """A row per tested setting, whose ``estimate`` is its contribution.

        ``statistic`` is the weaker of the two factors' t statistics, with the contribution's sign.
        ``p_value``, the interval and ``confirmed`` are those of ``table``.
        """
        settings = self.search.carried
        table = settings_table(settings, level)
        weaker = [np.abs(s.factors.statistics).min() for s in settings]
        return self.estimates.tidy(level=level).assign(
            statistic=np.copysign(weaker, table["contribution"]),
            **table[["p_value", *_INTERVAL, "confirmed"]],
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each tested setting's contribution and shares, beside the whole gap."""
        ax, search = plots.axes(ax), self.search
        lines = [[search.gap.values[0], *np.ravel(search.gap.intervals(0.95))]]
        lines += [[s.contribution, *s.interval(0.95)] for s in search.carried]
        table = pd.DataFrame(lines, columns=["estimate", *_INTERVAL]) * (
            100 if search.binary else 1
        )
        labels = [
            f"{s.name} ({s.share_focal:.1%}, {s.share_reference:.1%})" for s in search.carried
        ]
        colours = [plots.BLUE if s.confirmed else "0.65" for s in search.carried]
        plots.forest(ax, table, ["the whole gap", *labels], ["black", *colours])
        title = "No setting was tested"
        if search.carried:
            title = "Settings, with their shares of {1} and of {0}".format(*search.contrast.labels)
            for colour, text in ((plots.BLUE, "confirmed"), ("0.65", "not confirmed")):
                if colour in colours:
                    ax.plot([], [], color=colour, marker="o", label=text)
            plots.legend(ax)
        axis = f"gap in {search.outcome} among {self.origin.among}, {search.contrast.gap}"
        return plots.label(ax, title, f"{axis}{', in points' * search.binary} (95% intervals)")

    def _equally_common(self, level: float) -> pd.DataFrame:
        table = settings_table(self.search.equally_common, level)
        return table.drop(columns=["p_value", "confirmed"])

    def _brief(self, level: float) -> list[Block]:
        said = Findings(list(wording.sentences(self.search, level, self.origin.marks_errors)))
        table = settings_table(self.search.carried, level)
        shown = Table("", table.drop(columns=["outcome_inside", "outcome_outside"]))
        return [shown, said] if len(table) else [said]

    def _details(self, level: float) -> list[Table]:
        search = self.search
        tables = [Table("Settings", settings_table(search.carried, level))]
        if search.equally_common:
            tables.append(Table("Equally common settings", self._equally_common(level)))
        if search.settings:
            factors = [s.factors.tidy(level=level).assign(setting=s.name) for s in search.settings]
            table = pd.concat(factors, ignore_index=True)
            table.insert(0, "setting", table.pop("setting"))
            tables.append(Table("The two factors of every setting in the model, unadjusted", table))
        if pairs := [(name, word) for name, words in self.synonyms.items() for word in words]:
            tables.append(Table("Synonyms", pd.DataFrame(pairs, columns=["setting", "synonym"])))
        return tables
