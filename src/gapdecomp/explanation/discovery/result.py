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
from gapdecomp.explanation.discovery.rules import Origin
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


def _label(setting: FoundSetting) -> str:
    return f"{setting.name} ({setting.share_focal:.1%}, {setting.share_reference:.1%})"


def draw_settings(search: SettingSearch, among: str, ax: Axes) -> Axes:
    """Each tested setting's contribution and shares, beside the whole gap."""
    table = settings_table(search.carried, 0.95).rename(columns={"contribution": "estimate"})
    lines = pd.concat([search.gap.tidy(), table] if len(table) else [search.gap.tidy()])
    labels = [_label(setting) for setting in search.carried]
    colours = [plots.BLUE if setting.confirmed else "0.65" for setting in search.carried]
    scale = 100 if search.binary else 1
    lines = scale * lines[["estimate", *_INTERVAL]]
    plots.forest(ax, lines, ["the whole gap", *labels], ["black", *colours])
    for colour, text in ((plots.BLUE, "confirmed"), ("0.65", "not confirmed")):
        if colour in colours:
            ax.plot([], [], color=colour, marker="o", label=text)
    if colours:
        plots.legend(ax)
    reference, focal = search.contrast.labels
    unit = ", in points" if search.binary else ""
    title = f"Settings, with their shares of {focal} and of {reference}"
    if not search.carried:
        title = "No setting was tested"
    axis = f"gap in {search.outcome} among {among}, {search.contrast.gap}{unit} (95% intervals)"
    return plots.label(ax, title, axis)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Discovery(Inferred, Contrasted):
    """The settings behind a gap, as tested on held-out rows. See ``discover``.

    Examples
    --------
    >>> import gapdecomp
    >>> df = gapdecomp.datasets.simulate_cooking(5000)
    >>> found = gapdecomp.discover("correct ~ cooking | gender", df, candidates="outdoors")
    >>> found.table[["share_focal", "share_reference"]].round(2).values.tolist()
    [[0.31, 0.01]]
    """

    _search: SettingSearch
    origin: Origin

    @property
    def _contrast(self) -> Contrast:
        return self._search.contrast

    @property
    def search(self) -> SettingSearch:
        """The settings with their rules, for analyses that build on them."""
        return self._search

    @property
    def estimates(self) -> Estimates:
        """The settings' contributions, with the delta method's covariance."""
        return self._search.estimates

    @property
    def table(self) -> pd.DataFrame:
        """A row per tested setting: confirmed ones first, and then by the size of the contribution.

        Every number is from the held-out rows. ``p_value`` is adjusted over this table by Holm's
        method; the 95% intervals are not.
        """
        return settings_table(self._search.carried, 0.95)

    @property
    def equally_common(self) -> pd.DataFrame:
        """The settings that change the outcome, but are not shown to differ between the groups."""
        return self._equally_common(0.95)

    @property
    def synonyms(self) -> dict[str, list[str]]:
        """For each setting, the candidates merged into it, the closest first."""
        return {setting.name: list(setting.synonyms) for setting in self._search.settings}

    @property
    def loosely_named(self) -> list[str]:
        """The settings whose word may not describe their images, which other words fit better."""
        return [setting.name for setting in self._search.settings if setting.loosely_named]

    @property
    def coinciding(self) -> list[str]:
        """The candidates that almost coincide with a group, and so only rename the gap."""
        return list(self._search.coinciding)

    @property
    def held_out(self) -> list[Any]:
        """The ids of the rows on which the settings were tested."""
        return list(self._search.ids[self._search.held_out].tolist())

    def members(self, setting: str) -> list[Any]:
        """The ids of a setting's rows, in both halves; for a score, from the highest down.

        Parameters
        ----------
        setting : str
            A name from ``table`` or ``equally_common``.

        Returns
        -------
        list
            Without a column of ids, the labels of the table's index.

        Raises
        ------
        GapDecompError
            If no such setting was found.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(5000)
        >>> found = gapdecomp.discover("correct ~ cooking | gender", df, candidates="outdoors")
        >>> len(found.members("outdoors"))
        135
        """
        known = {found.name: found for found in self._search.settings}
        name = resolve(setting, known) if isinstance(setting, str) else None
        if name not in known:
            raise GapDecompError(
                f"{quoted(setting)} is not among the settings found "
                f"({listing(known, 15) or 'there are none'})." + suggestion(str(setting), known)
            )
        return list(self._search.ids[known[name].members].tolist())

    def tidy(self, *, level: float = 0.95) -> pd.DataFrame:
        """A row per tested setting, whose ``estimate`` is its contribution.

        Parameters
        ----------
        level : float
            The confidence level.

        Returns
        -------
        DataFrame
            The usual columns, and ``confirmed``. ``statistic`` is the weaker of the two factors' t
            statistics, with the contribution's sign. ``p_value`` and the interval are those of
            ``table``.

        Raises
        ------
        GapDecompError
            If ``level`` is not between 0 and 1.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(5000)
        >>> found = gapdecomp.discover("correct ~ cooking | gender", df, candidates="outdoors")
        >>> found.tidy().set_index("term")["estimate"].round(2).to_dict()
        {'outdoors': -0.08}
        """
        settings = self._search.carried
        table = settings_table(settings, level)
        weaker = [s.factors.tidy()["statistic"].abs().min(skipna=False) for s in settings]
        return self.estimates.tidy(level=level).assign(
            statistic=np.copysign(weaker, table["contribution"]),
            **table[["p_value", *_INTERVAL, "confirmed"]],
        )

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each setting's contribution beside the whole gap.

        Parameters
        ----------
        ax : matplotlib Axes, optional
            By default, a new figure.

        Returns
        -------
        matplotlib Axes

        Raises
        ------
        GapDecompError
            If ``ax`` is text.

        Examples
        --------
        >>> import gapdecomp
        >>> df = gapdecomp.datasets.simulate_cooking(5000)
        >>> found = gapdecomp.discover("correct ~ cooking | gender", df, candidates="outdoors")
        >>> ax = found.plot()
        """
        return draw_settings(self._search, self.origin.among, plots.axes(ax))

    def _equally_common(self, level: float) -> pd.DataFrame:
        table = settings_table(self._search.equally_common, level)
        return table.drop(columns=["p_value", "confirmed"])

    def _brief(self, level: float) -> list[Block]:
        blocks: list[Block] = [
            Findings(wording.sentences(self._search, level, int(not self.origin.marks_errors)))
        ]
        if self._search.carried:
            table = settings_table(self._search.carried, level)
            shown = table.drop(columns=["outcome_inside", "outcome_outside"])
            blocks.insert(0, Table("", shown))
        return blocks

    def _details(self, level: float) -> list[Table]:
        search = self._search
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
