"""How strong a measured covariate is, from the fit without it."""

from __future__ import annotations

from collections.abc import Collection, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.decomposition.sensitivity.bias import Bias, Means
from gapdecomp.decomposition.sensitivity.refit import Refitter
from gapdecomp.errors import GapDecompError, listing, quoted, suggestion


@dataclass(frozen=True)
class Yardstick:
    """One covariate's strength for one term, and the term without it minus the term with it."""

    covariate: str
    term: str
    cf_y: float
    cf_d: float
    rho: float
    change: float

    @classmethod
    def of(
        cls, covariate: str, term: str, change: float, bias: Bias, full: Means, short: Means
    ) -> Yardstick:
        """DoubleML's gain statistics, each in whichever of the term's groups has it larger."""
        left = bias.residual_variances(full)
        explained = np.maximum(bias.residual_variances(short) - left, 0)
        squares = bias.weight_squares(term, short)
        gained = np.maximum(bias.weight_squares(term, full) - squares, 0)
        involved = squares > 0
        largest_change = np.sqrt(explained * gained).sum()
        return cls(
            covariate=covariate,
            term=term,
            cf_y=_largest_share(explained[involved], left[involved]),
            cf_d=_largest_share(gained[involved], squares[involved]),
            rho=float(np.sign(change)) * _largest_share(np.abs([change]), largest_change),
            change=change,
        )


def _largest_share(parts: Array, wholes: Array) -> float:
    """The largest ratio, held to 1."""
    return float((parts / np.where(parts > 0, np.maximum(parts, wholes), 1)).max(initial=0))


def columns_to_drop(
    benchmark: Any, refitter: Refitter, variables: Collection[str]
) -> dict[str, Array]:
    """Each benchmark's name, and which columns are built on it. An inner list is one benchmark."""
    sources = refitter.sources(variables)
    known = sorted(set().union(*sources))
    found = {}
    for item in [benchmark] if isinstance(benchmark, str) else _listed(benchmark):
        names = [item] if isinstance(item, str) else _listed(item)
        for name in names:
            if not isinstance(name, str) or name not in known:
                raise GapDecompError(
                    f"benchmark names {quoted(name)}, which is not among the covariates "
                    f"in the models: {listing(known, 10)}." + suggestion(str(name), known)
                )
        found[" + ".join(names)] = np.array([not own.isdisjoint(names) for own in sources])
    return found


def _listed(names: Any) -> list[Any]:
    if isinstance(names, Iterable) and (listed := list(names)):
        return sorted(listed, key=str) if isinstance(names, set | frozenset) else listed
    raise GapDecompError(
        f"benchmark takes a covariate's name or a list of names, not {quoted(names)}."
    )
