"""Pickles from before kinds of the class were settings, which hold them as subtypes."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import linalg

from gapdecomp.decomposition.estimands import FOCAL, REFERENCE, TREATED
from gapdecomp.decomposition.features.recall import KindRates
from gapdecomp.inference.estimates import Estimates

_SPLIT = {"treated:total": "total", "kinds:composition": "composition", "kinds:within": "within"}


def with_subtypes_as_settings(fields: dict[str, Any]) -> dict[str, Any]:
    """A fit's fields, with any subtypes where ``by_setting()`` finds them."""
    subtypes = getattr(fields["names"], "kinds", ())
    if not subtypes or fields.get("kinds") is not None:
        return fields
    estimates: Estimates = fields["estimates"]
    rows = [
        (name, k, group)
        for k in range(len(subtypes))
        for name in ("share", "recall")
        for group in (FOCAL, REFERENCE)
        if np.isfinite(estimates[f"{name}:{k}:{group}"])
    ]
    names = {f"{name}:{k}:{group}": f"{name}[{subtypes[k]}]" for name, k, group in rows}
    sizes = None
    if counts := fields.get("counts"):
        sizes = np.array(
            [
                counts.effective[group, TREATED] if name == "share" else counts.of_kinds[group, k]
                for name, k, group in rows
            ]
        )
    kinds = KindRates(estimates.select(names), [group for *_, group in rows], sizes)
    settings = fields.get("settings")
    if settings is None:
        return fields | {"settings": estimates.select(_SPLIT), "kinds": kinds}
    split = estimates.select({name: f"{term} by subtype" for name, term in _SPLIT.items()})
    return fields | {"settings": _beside(settings, split), "kinds": kinds}


def _beside(first: Estimates, second: Estimates) -> Estimates:
    """Both, each term with the error and the interval that it had."""

    def joined(name: str, neutral: float) -> Any:
        parts = [(getattr(own, name), len(own.names)) for own in (first, second)]
        if all(values is None for values, _ in parts):
            return None
        return np.concatenate([np.full(n, neutral) if v is None else v for v, n in parts])

    draws = None
    if first.draws is not None and second.draws is not None:
        draws = np.full((len(first.draws), len(first.names) + len(second.names)), np.nan)
        draws[:, : len(first.names)] = first.draws
        draws[: len(second.draws), len(first.names) :] = second.draws
    both = Estimates.stack({"first": first, "second": second})
    return replace(
        both,
        names=first.names + second.names,
        covariance=linalg.block_diag(first.covariance, second.covariance),
        draws=draws,
        interval=first.interval,
        acceleration=joined("acceleration", 0.0),
        stretch=joined("stretch", 1.0),
    )
