"""Smooth functions of named quantities, and their derivatives."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np

from gapdecomp._typing import Array

Name = TypeVar("Name", bound=Hashable)
# From named inputs to named outputs. Each is an array with one value per replicate.
Definition = Callable[[Mapping[Name, Array]], Mapping[str, Array]]
_STEP = 1e-100


def by_name(names: Sequence[Name], matrix: Array) -> dict[Name, Array]:
    """The columns of a matrix with one row per replicate."""
    return dict(zip(names, matrix.T, strict=True))


def as_matrix(named: Mapping[Any, Array]) -> Array:
    """One row per replicate and one column per name."""
    return np.stack(list(named.values()), axis=1)


def linearise(
    define: Definition[Name], names: Sequence[Name], at: Array
) -> tuple[tuple[str, ...], Array, Array]:
    """The names, values and Jacobian of a definition's outputs, where its inputs are ``at``.

    A complex step gives derivatives to rounding error, so an estimand is written only once.
    """
    with np.errstate(all="ignore"):
        values = define(by_name(names, at[None]))
        stepped = define(by_name(names, at + 1j * _STEP * np.eye(len(at))))
    return tuple(values), as_matrix(values)[0], as_matrix(stepped).imag.T / _STEP
