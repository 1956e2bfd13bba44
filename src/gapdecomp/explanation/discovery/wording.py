"""What a search found, in plain sentences."""

from __future__ import annotations

from gapdecomp.errors import listing, quoted
from gapdecomp.explanation.discovery.candidates import VOCABULARY
from gapdecomp.explanation.discovery.findings import FoundSetting, SettingSearch


def sentences(search: SettingSearch, level: float, correct_value: int = 1) -> list[str]:
    """The gap, each confirmed setting, and then what is listed apart."""
    said = [_gap(search, level)]
    for setting in search.confirmed:
        said.append(confirmed_sentence(search, setting, level))
    if not search.confirmed:
        said.append(
            "Nothing was confirmed: on the held-out rows, no setting was shown both to differ "
            f"between the groups and to change {search.outcome}. That does not rule out a setting "
            "that is rare, weak, or not among the candidates."
        )
    elif doubtful := [s.name for s in search.carried if not (s.confirmed or s.equally_common)]:
        said.append(f"Also tested, and not confirmed: {listing(doubtful)}.")
    said += [common_sentence(search, s, correct_value) for s in search.equally_common]
    if search.coinciding:
        said.append(
            f"Almost coincides with a group: {listing(search.coinciding)}. Such a setting renames "
            "the gap and does not explain it."
        )
    if search.confirmed:
        said.append(_caveat(search))
    return said


def confirmed_sentence(search: SettingSearch, setting: FoundSetting, level: float) -> str:
    low, high = setting.interval(level)
    gap = search.gap.tidy(level=level).iloc[0]
    shown = gap["conf_low"] * gap["conf_high"] > 0
    against = shown and gap["estimate"] * setting.contribution < 0
    text = (
        f"{quoted(setting.name)} is confirmed: it contributes "
        f"{_amount(search, setting.contribution)} to the gap ({_span(search, low, high, level)})"
        f"{', and so works against it' if against else ''}. It holds {_shares(search, setting)}, "
        f"and within groups {_effect(search, setting)}."
    )
    if setting.renames_group:
        text += " But it almost coincides with a group, so it may only rename the gap."
    elif min(setting.share_focal, setting.share_reference) == 0:
        text += " Only one group has it, so its effect is known for that group alone."
    return text + _on_the_name(setting)


def common_sentence(search: SettingSearch, setting: FoundSetting, correct_value: int) -> str:
    kind = "matters"
    reading = ""
    if search.binary:
        kind = "is hard" if (setting.effect < 0) == (correct_value == 1) else "is easy"
        reading = f", reading {search.outcome} = {correct_value} as a right answer"
    return (
        f"{quoted(setting.name)} {kind} for everyone{reading}: within groups "
        f"{_effect(search, setting)}. It is not shown to be commoner in either group "
        f"({_shares(search, setting)}), so it is not shown to contribute to the gap."
        f"{_on_the_name(setting)}"
    )


def _gap(search: SettingSearch, level: float) -> str:
    gap = search.gap.tidy(level=level).iloc[0]
    reference, focal = search.contrast.labels
    text = (
        f"On the held-out rows, the gap in {search.outcome} ({focal} - {reference}) is "
        f"{_amount(search, gap['estimate'])} "
        f"({_span(search, gap['conf_low'], gap['conf_high'], level)})"
    )
    return text + ("." if gap["conf_low"] * gap["conf_high"] > 0 else ", so no gap is shown.")


def _caveat(search: SettingSearch) -> str:
    text = "A setting goes with the outcome, and need not cause it."
    if any(setting.source == VOCABULARY for setting in search.confirmed):
        text += (
            " A word names the images that the model scores highest for it: look at members() "
            "before you rely on the name."
        )
    return text


def _effect(search: SettingSearch, setting: FoundSetting) -> str:
    size = _amount(search, abs(setting.effect)).removeprefix("+")
    return f"{search.outcome} is {size} {'lower' if setting.effect < 0 else 'higher'} inside it"


def _shares(search: SettingSearch, setting: FoundSetting) -> str:
    reference, focal = search.contrast.labels
    return (
        f"{setting.share_focal:.1%} of the rows of {focal} and {setting.share_reference:.1%} of "
        f"those of {reference}"
    )


def _on_the_name(setting: FoundSetting) -> str:
    text = f" Nearly the same images: {listing(setting.synonyms)}." if setting.synonyms else ""
    if setting.loosely_named:
        text += " Do not trust the name: many other words fit most of these images better."
    return text


def _number(search: SettingSearch, value: float) -> str:
    return f"{100 * value:+.1f}" if search.binary else f"{value:+.3g}"


def _amount(search: SettingSearch, value: float) -> str:
    return _number(search, value) + (" points" if search.binary else "")


def _span(search: SettingSearch, low: float, high: float, level: float) -> str:
    return f"{100 * level:g}% interval {_number(search, low)} to {_number(search, high)}"
