"""Settings: variables that describe the image, some of which only the class has."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import DroppedRowsWarning, ImageCovariatesWarning, Remarks
from gapdecomp.inputs import coding
from gapdecomp.inputs.arguments import listing
from gapdecomp.inputs.covariates import Covariates, Part
from gapdecomp.inputs.frames import READ_OFF_IMAGE, is_missing
from gapdecomp.inputs.matrix import Block

_FEWEST_DIMENSIONS = 8
_WIDE = 256  # an unnamed array this wide is taken for vectors, whatever its rows' lengths


@dataclass(frozen=True, eq=False)
class Recorded:
    """Settings, the rows in which all are present, and those that only the class has."""

    settings: Covariates
    complete: Array
    only_with_class: list[str]


def recorded(settings: Covariates, positions: Array, member: Array, remarks: Remarks) -> Recorded:
    """Where the settings are known, among the table's rows ``positions``.

    A row that lacks one stays in the rest of the analysis. Kinds are missing mostly on one side of
    the class, so dropping those rows would change its prevalence.
    """
    parts = tuple(_with_kinds(part, positions, member, remarks) for part in settings.parts)
    settings = Covariates(parts)
    missing = {name: absent[positions] for name, absent in settings.missing()}
    own = [name for name, absent in missing.items() if _mostly(absent[~member])]
    needed = member if own else np.ones(len(member), bool)
    lacking = {name: absent & needed for name, absent in missing.items() if absent[needed].any()}
    left_out = np.any([np.zeros(len(member), bool), *lacking.values()], axis=0)
    if lacking:
        where = ", ".join([f"{name}: {rows.sum():,}" for name, rows in lacking.items()][:10])
        remarks.warn(
            DroppedRowsWarning(
                f"by_setting() leaves out {left_out.sum():,} rows with a missing setting "
                f"({where}), {left_out[member].sum():,} of them with the class. The components "
                "keep them."
            )
        )
    return Recorded(settings, needed & ~left_out, own)


def _mostly(absent: Array) -> bool:
    return bool(absent.mean() > 0.5)


def _with_kinds(part: Part, positions: Array, member: Array, remarks: Remarks) -> Part:
    """Among kinds of the class, no kind is a kind."""
    if not isinstance(part, pd.Series):
        return part
    absent = is_missing(part)
    unknown = absent[positions[member]]
    of_class = _mostly(absent[positions[~member]]) and unknown.any() and not unknown.all()
    if not (of_class and coding.is_categorical(part[~absent])):
        return part
    remarks.note(
        f"{unknown.sum():,} treated rows have no {part.name}, and form the kind (missing)."
    )
    filled = np.zeros(len(part), bool)
    filled[positions[member]] = unknown
    return part.astype(object).mask(filled, "(missing)")


def warn_if_read_off_image(covariates: Covariates, treatment: str, remarks: Remarks) -> None:
    """Warn of vectors, and of columns that still bear the mark of ``concept_scores``."""
    scores = [
        name
        for name, values in covariates.variables.items()
        if name in values.attrs.get(READ_OFF_IMAGE, ())
    ]
    found = [f"the scores {listing(scores, 3)}"] if scores else []
    if any(isinstance(part, Block) and _are_vectors(part) for part in covariates.parts):
        found.append("what look like image vectors")
    if found:
        remarks.warn(
            ImageCovariatesWarning(
                f"The covariates include {' and '.join(found)}. Whatever is read off the image "
                f"moves when {treatment} enters it, and that passes for 'selection' even where "
                "there is none. Give such scores to decompose as settings=, and read by_setting()."
            )
        )


def _are_vectors(block: Block) -> bool:
    if block.embedded:
        return True
    first = block.source[:100].astype(float)
    if first.shape[1] < _FEWEST_DIMENSIONS or coding.is_binary(first):
        return False
    return first.shape[1] >= _WIDE or bool(np.allclose(np.linalg.norm(first, axis=1), 1, atol=0.01))
