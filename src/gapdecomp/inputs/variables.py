"""The variables that an analysis asks for: their roles, their coding, and the one mask."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import DataError, DroppedRowsWarning, Remarks
from gapdecomp.inputs import coding

Masks = list[tuple[str, Array]]


@dataclass(frozen=True)
class Variable:
    """A column that an analysis uses. A ``"label"`` is not coded, and only has to be present.

    A variable with a ``role`` cannot have a second one, or be a covariate. With ``needed_where``,
    the name of an earlier binary variable, it may be missing wherever that one is 0.
    """

    name: str
    kind: Literal["class", "classes", "binary", "number", "number or pair", "predictor", "label"]
    role: str | None = None
    needed_where: str | None = None
    untreated: Any = None  # of a class, the level for its absence
    positive: Any = None  # or else the level for its presence, against all the others


def with_roles(known: dict[str, str], variables: Iterable[Variable]) -> dict[str, str]:
    roles = dict(known)
    for variable in variables:
        if variable.role is None:
            continue
        if variable.name in roles:
            raise DataError(
                f"{variable.name!r} is the {roles[variable.name]}, so it cannot also be the "
                f"{variable.role}. Name another column."
            )
        roles[variable.name] = variable.role
    return roles


def code(values: pd.Series, variable: Variable, remarks: Remarks) -> Array:
    if variable.positive is not None:
        codes, _ = coding.classes(values, variable.positive, remarks)
        return np.where(codes < 0, np.nan, codes == 0)
    if variable.kind == "class":
        return coding.membership(values, variable.untreated, remarks)
    if variable.kind == "classes":
        codes, _ = coding.classes(values, variable.untreated, remarks)
        return np.where(codes < 0, np.nan, codes)
    coders = {
        "binary": coding.binary,
        "number": coding.measure,
        "number or pair": coding.number_or_pair,
        "predictor": coding.predictor,
    }
    return coders[variable.kind](values, remarks)  # type: ignore[operator]


def complete_rows(masks: Masks, count: int, remarks: Remarks, empty_allowed: bool) -> Array:
    """Flag the rows with nothing missing: the one mask of an analysis."""
    keep = np.ones(count, bool)
    by_name: dict[str, Array] = {}
    for name, absent in masks:
        if absent.any():
            keep &= ~absent
            by_name[name] = by_name.get(name, absent) | absent
    if not by_name:
        return keep
    where = ", ".join([f"{name}: {absent.sum():,}" for name, absent in by_name.items()][:10])
    if not keep.any() and not empty_allowed:
        raise DataError(f"Every row has a missing value ({where}).")
    remarks.warn(
        DroppedRowsWarning(
            f"Dropped {(~keep).sum():,} of {count:,} rows with a missing value ({where})."
        )
    )
    return keep
