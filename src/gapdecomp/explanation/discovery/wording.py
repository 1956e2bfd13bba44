"""What a search found, in plain sentences. ``explain`` words its settings with these too."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from gapdecomp.errors import listing, quoted
from gapdecomp.explanation.discovery.candidates import VOCABULARY
from gapdecomp.explanation.discovery.findings import FoundSetting, SettingSearch

NOT_A_CAUSE = "A setting goes with the outcome, and need not cause it."
NOT_RULED_OUT = "That does not rule out a setting that is rare, weak, or not among the candidates."


def sentences(search: SettingSearch, level: float, marks_errors: bool) -> Iterator[str]:
    """The gap, each confirmed setting, and then what is listed apart."""
    [gap], ([low], [high]) = search.gap.values, search.gap.intervals(level)
    shown = low * high > 0
    yield (
        f"On the held-out rows, the gap in {search.outcome} ({search.contrast.gap}) is "
        f"{_amount(search, gap)} ({_span(search, low, high, level)})"
        f"{'' if shown else ', so no gap is shown'}."
    )
    for setting in search.confirmed:
        yield confirmed(search, setting, level, gap if shown else 0) + synonyms(setting)
    if not search.confirmed:
        yield (
            "Nothing was confirmed: on the held-out rows, no setting was shown both to differ "
            f"between the groups and to change {search.outcome}. {NOT_RULED_OUT}"
        )
    elif doubtful := [s.name for s in search.carried if not (s.confirmed or s.equally_common)]:
        yield f"Also tested, and not confirmed: {listing(doubtful)}."
    yield from equally_common(search, search.equally_common, marks_errors, known=False)
    if search.coinciding:
        yield (
            f"Almost coincides with a group: {listing(search.coinciding)}. Such a setting renames "
            "the gap and does not explain it."
        )
    if search.confirmed:
        scored = any(s.source == VOCABULARY and not s.loosely_named for s in search.confirmed)
        yield NOT_A_CAUSE + " Look at members() to see that each name fits its images." * scored


def confirmed(
    search: SettingSearch, setting: FoundSetting, level: float, gap: float, which: str = "the gap"
) -> str:
    """A setting's part of the whole ``gap``, which is 0 if even its direction is unknown."""
    part = setting.contribution
    sign = -1 if gap and part < 0 else 1
    low, high = sorted(sign * end for end in setting.interval(level))
    amount = _amount(search, sign * part)
    if not gap:
        role = f"adds {amount} to {which}"
    elif part * gap < 0:
        role = f"offsets {amount} of {which}"
    else:
        role = f"accounts for {amount} of {which}"
        role += ", which is more than all of it" if abs(part) > abs(gap) else ""
    text = (
        f"The setting {quoted(setting.name)} {role} ({_span(search, low, high, level)}). In the "
        f"held-out half it holds {_shares(search, setting)}. Given the group and any other "
        f"settings found, {_effect(search, setting)}."
    )
    if setting.renames_group:
        text += " But it almost coincides with a group, so it may only rename the gap."
    elif min(setting.share_focal, setting.share_reference) == 0:
        text += " Only one group has it, so its effect is known for that group alone."
    return text + _by_images(search, setting)


def equally_common(
    search: SettingSearch, settings: Iterable[FoundSetting], marks_errors: bool, known: bool = True
) -> Iterator[str]:
    """Unless it is ``known`` which outcome is a right answer, it says which it took for one."""
    for setting in settings:
        kind = "matters for everyone"
        if search.binary:
            kind = f"is {'hard' if (setting.effect > 0) == marks_errors else 'easy'} for everyone"
        if search.binary and not known:
            kind += f", reading {search.outcome} = {int(not marks_errors)} as a right answer"
        yield (
            f"{quoted(setting.name)} {kind}: within groups {_effect(search, setting)}. It is not "
            f"shown to be commoner in either group ({_shares(search, setting)}), so it is not "
            f"shown to contribute to the gap.{synonyms(setting)}{_by_images(search, setting)}"
        )


def synonyms(setting: FoundSetting) -> str:
    return f" Nearly the same images: {listing(setting.synonyms)}." if setting.synonyms else ""


def _by_images(search: SettingSearch, setting: FoundSetting) -> str:
    clearest = listing(search.ids[setting.members[:3]].tolist())
    text = f" No word is known to fit it, so its images stand for it: the clearest are {clearest}."
    return text if setting.loosely_named else ""


def _effect(search: SettingSearch, setting: FoundSetting) -> str:
    size = _amount(search, abs(setting.effect))
    return f"{search.outcome} is {size} {'lower' if setting.effect < 0 else 'higher'} inside it"


def _shares(search: SettingSearch, setting: FoundSetting) -> str:
    reference, focal = search.contrast.labels
    return (
        f"{setting.share_focal:.1%} of those images for {focal} and "
        f"{setting.share_reference:.1%} for {reference}"
    )


def _amount(search: SettingSearch, value: float) -> str:
    return f"{100 * value:.1f} points" if search.binary else f"{value:.3g}"


def _span(search: SettingSearch, low: float, high: float, level: float) -> str:
    ends = f"{100 * low:.1f} to {100 * high:.1f}" if search.binary else f"{low:.3g} to {high:.3g}"
    return f"{100 * level:g}% interval {ends}"
