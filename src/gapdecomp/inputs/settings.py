"""Settings: variables that describe the image, some of which only the class has."""

from __future__ import annotations

import numpy as np
import pandas as pd

from gapdecomp._typing import Array
from gapdecomp.errors import DataError, ImageCovariatesWarning, Remarks
from gapdecomp.inputs import coding
from gapdecomp.inputs.arguments import listing
from gapdecomp.inputs.covariates import Covariates, Part
from gapdecomp.inputs.frames import READ_OFF_IMAGE, is_missing
from gapdecomp.inputs.matrix import Block

_FEWEST_DIMENSIONS = 8
_WIDE = 256  # an unnamed array this wide is taken for vectors, whatever its rows' lengths


def completed(
    settings: Covariates, member: Array, remarks: Remarks
) -> tuple[Covariates, list[tuple[str, Array]]]:
    """The settings, and the rows of the table that lack each where it is needed.

    ``member`` is 1 or 0 for the rows with and without the class, and NaN for rows not in use.
    """
    settings = Covariates(tuple(_with_kinds(part, member, remarks) for part in settings.parts))
    masks = []
    for name, absent in settings.missing():
        only_with_class = absent[member == 0].all()
        masks.append((name, absent & (member == 1) if only_with_class else absent))
    return settings, masks


def _with_kinds(part: Part, member: Array, remarks: Remarks) -> Part:
    """Dropping class rows alone would change its prevalence, so a missing kind is a kind."""
    if not isinstance(part, pd.Series):
        return part
    absent = is_missing(part)
    unknown = absent & (member == 1)
    if not (unknown.any() and absent[member == 0].all()):
        return part
    if absent.all() or not coding.is_categorical(part[~absent]):
        raise DataError(
            f"The setting {part.name!r} is missing in every row without the class, and in "
            f"{unknown.sum():,} with it. Fill those in, or make it a category: dropping only rows "
            "with the class would change its prevalence."
        )
    remarks.note(
        f"{unknown.sum():,} treated rows have no {part.name}, and form the kind (missing)."
    )
    return part.astype(object).mask(unknown, "(missing)")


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
