"""The pool images that a discovery's confirmed settings point to."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.errors import GapDecompError, GapDecompWarning, listing
from gapdecomp.explanation.discovery.findings import ALPHA, FoundSetting, SettingSearch
from gapdecomp.explanation.discovery.result import Discovery
from gapdecomp.inputs.rows import Rows


@dataclass(frozen=True, eq=False)
class Target:
    """The pool rows in a weak setting, and its claim on the budget."""

    where: str
    inside: Array
    weight: float
    reason: str


def confirmed_targets(
    found: Discovery, pool: Rows, embeddings: Any, captions: Any, sign: int, remarks: Remarks
) -> list[Target]:
    """Inside each confirmed setting that is hard, and outside each that is easy.

    ``sign`` makes a higher outcome the better.
    """
    search = found.search
    targets = []
    for setting in _worth_mending(search, remarks):
        hard = sign * setting.effect < 0
        scores = _scores(setting, pool, embeddings, captions)
        inside = scores >= setting.cut if hard else scores < setting.cut
        where = f"{'in' if hard else 'outside'} the setting {setting.name}"
        reason = (
            f"{search.outcome} is {abs(setting.effect):.2f} {'lower' if sign > 0 else 'higher'} "
            f"{where}, among {found.origin.among}"
        )
        targets.append(Target(where, inside, abs(setting.contribution), reason))
    return targets


def _scores(setting: FoundSetting, pool: Rows, embeddings: Any, captions: Any) -> Array:
    lead = f"Cannot find the setting {setting.name!r} in the pool."
    if setting.rule is None:
        raise GapDecompError(
            f"{lead} It was computed from other columns, or came as an array. Make it a column of "
            "both tables, and name that among the candidates."
        )
    try:
        return setting.rule.scores(pool, embeddings, captions)
    except GapDecompError as error:
        raise type(error)(f"{lead} {error}") from None


def _worth_mending(search: SettingSearch, remarks: Remarks) -> list[FoundSetting]:
    """A setting whose contribution runs against a clear gap is hiding part of that gap."""
    gap = search.gap.tidy().iloc[0]
    clear = gap["p_value"] < ALPHA
    against = [s for s in search.confirmed if clear and s.contribution * gap["estimate"] < 0]
    if against:
        remarks.warn(
            GapDecompWarning(
                f"Chose no images for {listing(s.name for s in against)}, which may widen the gap: "
                "that weakness falls more on the group that is better served."
            )
        )
    return [setting for setting in search.confirmed if setting not in against]
