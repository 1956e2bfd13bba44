"""The result of ``discover``, and its sentences. ``explain`` words its settings with these too."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from gapdecomp._typing import Axes
from gapdecomp.errors import GapDecompError, listing, quoted, suggestion
from gapdecomp.explanation.discovery.findings import FoundSetting, SettingSearch
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inputs.frames import resolve
from gapdecomp.inputs.groups import Contrast
from gapdecomp.inputs.rows import Rows
from gapdecomp.results import plots
from gapdecomp.results.base import Contrasted, Inferred
from gapdecomp.results.blocks import Block, Table

_MEANS = ["outcome_inside", "outcome_outside"]
_MEASURES = ["share_focal", "share_reference", *_MEANS, "contribution"]
_INTERVAL = ["conf_low", "conf_high"]
NOT_A_CAUSE = "A setting is a kind of image, and need not be the cause: look at its images."
NONE_CONFIRMED = (
    "No setting was confirmed: no kind of image was shown both to matter and to be commoner in one "
    "group. One may still be rare, weak, or not among those searched."
)


def settings_table(settings: Iterable[FoundSetting], level: float) -> pd.DataFrame:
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

    @classmethod
    def of(cls, search: SettingSearch, origin: Origin, gap: str, rows: Rows, **facts: str) -> Self:
        used, held = len(search.ids), int(search.held_out.sum())
        tests = "confirmed if p < 0.05 after Holm's adjustment; intervals are not adjusted"
        facts |= {
            "Gap": str(search.contrast),
            "Halves": f"{used - held:,} searched; {held:,} held out, which give every number",
            "Candidates": search.searched,
            "Weights": rows.weights_name or "",
            "Inference": "; ".join(filter(None, [tests, rows.clustered_by])),
        }
        return cls(
            nobs=used,
            _title=f"Settings behind {gap}",
            _facts={name: text for name, text in facts.items() if text},
            diagnosed=search.diagnostics,
            search=search,
            origin=origin,
        )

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
        table = settings_table(self.search.equally_common, 0.95)
        return table.drop(columns=["p_value", "confirmed"])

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
        table = pd.DataFrame(lines, columns=["estimate", *_INTERVAL])
        labels = [
            f"{s.name} ({s.share_focal:.1%}, {s.share_reference:.1%})"
            + ("" if s.confirmed else ", not confirmed")
            for s in search.carried
        ]
        colours = ["black", *(plots.BLUE if s.confirmed else "0.65" for s in search.carried)]
        plots.forest(ax, table * (100 if search.binary else 1), ["the whole gap", *labels], colours)
        title = "Settings, with their shares of {1} and of {0}".format(*search.contrast.labels)
        axis = f"gap in {search.outcome} among {self.origin.among}, {search.contrast.gap}"
        axis += ", in points" * search.binary + " (95% intervals)"
        return plots.label(ax, title if labels else "No setting was tested", axis)

    def _answer(self, level: float) -> list[str]:
        return list(_sentences(self.search, level, self.origin.marks_errors))

    def _brief(self, level: float) -> list[Block]:
        table = settings_table(self.search.carried, level).drop(columns=_MEANS)
        return [Table("", table)] if len(table) else []

    def _details(self, level: float) -> dict[str, pd.DataFrame]:
        pairs = [(name, word) for name, words in self.synonyms.items() for word in words]
        return {
            "Settings": settings_table(self.search.carried, level),
            "Equally common settings": settings_table(self.search.equally_common, level),
            "Synonyms": pd.DataFrame(pairs, columns=["setting", "synonym"]),
        }


def _sentences(search: SettingSearch, level: float, marks_errors: bool) -> Iterator[str]:
    [gap], ([low], [high]) = search.gap.values, search.gap.intervals(level)
    shown = low * high > 0
    for setting in search.confirmed:
        yield contribution(search, setting, level, gap * shown, search.outcome) + _synonyms(setting)
    yield NOT_A_CAUSE if search.confirmed else NONE_CONFIRMED
    yield (
        f"On the held-out rows, the gap in {search.outcome} ({search.contrast.gap}) is "
        f"{_amount(search, gap, low, high, level)}{'' if shown else ', so no gap is shown'}."
    )
    for setting in search.equally_common:
        kind = "matters for everyone"
        if search.binary:
            hard = "hard" if (setting.effect > 0) == marks_errors else "easy"
            kind = f"is {hard} for everyone, if {int(not marks_errors)} marks a right answer"
        yield (
            f"{quoted(setting.name)} {kind}: {_effect(search, setting)}. But it is not shown to be "
            f"commoner in either group.{_synonyms(setting)}{_by_images(search, setting)}"
        )
    if search.coinciding:
        yield f"Nearly the same as a group, and so no explanation: {listing(search.coinciding)}."


def contribution(
    search: SettingSearch, setting: FoundSetting, level: float, gap: float, outcome: str
) -> str:
    """A setting's part of the ``gap`` in ``outcome``, in words. A gap that is not shown is 0."""
    part = setting.contribution
    role = f"affects the groups unequally, though no gap in {outcome} is shown"
    if gap:
        share = "all" if part / gap > 0.995 else f"about {part / gap:.0%}"
        role = "offsets part" if part * gap < 0 else f"accounts for {share}"
        role += f" of the gap in {outcome}"
    shares = setting.share_reference, setting.share_focal
    (fewer, other), (more, group) = sorted(zip(shares, search.contrast.labels, strict=True))
    low, high = sorted(end if part > 0 else -end for end in setting.interval(level))
    text = (
        f"The setting {quoted(setting.name)} {role}. It is commoner for {group} ({more:.1%} "
        f"against {fewer:.1%} for {other}), and {_effect(search, setting)}. That "
        f"{'lowers' if setting.effect < 0 else 'raises'} {search.outcome} for {group} by "
        f"{_amount(search, abs(part), low, high, level)}."
    )
    if setting.renames_group:
        text += " But it almost coincides with a group, so it may only rename the gap."
    elif fewer == 0:
        text += " Only one group has it, so its effect is known for that group alone."
    return text + _by_images(search, setting)


def _synonyms(setting: FoundSetting) -> str:
    return f" Nearly the same images: {listing(setting.synonyms)}." if setting.synonyms else ""


def _by_images(search: SettingSearch, setting: FoundSetting) -> str:
    clearest = listing(search.ids[setting.members[:3]].tolist())
    text = f" No word fits it, so its images stand for it: the clearest are {clearest}."
    return text if setting.loosely_named else ""


def _effect(search: SettingSearch, setting: FoundSetting) -> str:
    size = _number(search, abs(setting.effect)) + " points" * search.binary
    how = "lower" if setting.effect < 0 else "higher"
    return f"{search.outcome} is {size} {how} in it, given the group and any other settings"


def _number(search: SettingSearch, value: float) -> str:
    text = f"{100 * value:z.1f}" if search.binary else f"{value:.3g}"
    return text.replace("-", "\N{MINUS SIGN}")


def _amount(search: SettingSearch, value: float, low: float, high: float, level: float) -> str:
    size, *ends = (_number(search, own) for own in (value, low, high))
    return f"{size}{' points' * search.binary} ({100 * level:g}% interval {' to '.join(ends)})"
