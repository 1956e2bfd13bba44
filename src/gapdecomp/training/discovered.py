"""The pool images that a discovery's confirmed settings point to."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.errors import GapDecompError, GapDecompWarning, Remarks
from gapdecomp.explanation.discovery.findings import ALPHA, FoundSetting
from gapdecomp.explanation.discovery.result import Discovery
from gapdecomp.inputs.arguments import listing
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
    """The confirmed settings with a worse outcome. If there are none, what lies outside the rest.

    ``sign`` makes a higher outcome the better.
    """
    search = found.search
    hard = [setting for setting in search.confirmed if sign * setting.effect < 0]
    easy = [setting for setting in search.confirmed if sign * setting.effect > 0]
    if hard and easy:
        remarks.warn(
            GapDecompWarning(
                f"Chose no images for {listing(setting.name for setting in easy)}: confirmed, but "
                f"{search.outcome} is better there."
            )
        )
    _warn_if_widening(found, hard or easy, remarks)
    targets = []
    for setting in hard or easy:
        scores = _scores(setting, pool, embeddings, captions)
        inside = scores >= setting.cut if hard else scores < setting.cut
        reason = (
            f"{search.outcome} is {setting.outcome_inside:.2f} in the setting {setting.name}, and "
            f"{setting.outcome_outside:.2f} outside it, among {found.origin.among}"
        )
        where = f"{'in' if hard else 'outside'} the setting {setting.name}"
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


def _warn_if_widening(found: Discovery, settings: list[FoundSetting], remarks: Remarks) -> None:
    """A setting whose contribution runs against a clear gap is hiding part of that gap."""
    gap = found.search.gap.tidy().iloc[0]
    against = [s.name for s in settings if np.sign(s.contribution) != np.sign(gap["estimate"])]
    if against and gap["p_value"] < ALPHA:
        remarks.warn(
            GapDecompWarning(
                f"The images chosen for {listing(against)} may widen the gap: that weakness falls "
                "more on the group that is better served."
            )
        )
