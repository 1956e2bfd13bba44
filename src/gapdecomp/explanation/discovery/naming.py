"""What a setting may be called. A word that is scored on vectors must fit, by ``Lexicon.fit``."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from gapdecomp._typing import Array
from gapdecomp.explanation.discovery.candidates import CandidatePool
from gapdecomp.explanation.discovery.forward import Choice
from gapdecomp.inputs.rows import Rows

UNNAMED = "unnamed"


def names(chosen: list[Choice], pool: CandidatePool, rows: Rows, y: Array) -> Iterator[list[str]]:
    """Each setting's name and then its synonyms. Names move no estimate, so all rows judge them.

    A word is judged by what the group, and the settings with names before it, leave of ``y``.
    """
    slots = pool.slots(rows)
    known = [np.ones(len(rows)), rows.group]
    for choice in chosen:
        fitting = [choice, *choice.synonyms]
        if pool.vectors is not None:
            design = np.column_stack(known)
            left = y - design @ np.linalg.lstsq(design, y, rcond=None)[0]
            fitting = _fitting(fitting, pool, slots, left)
        if fitting and fitting[0].candidate.source == choice.candidate.source:
            known.append(choice.holds(slots))
            yield [own.name for own in fitting]
        else:
            yield [UNNAMED, *(own.name for own in fitting)]


def for_a_group(coinciding: list[Choice], pool: CandidatePool, rows: Rows) -> list[str]:
    """The names that fit, of the candidates that almost coincide with a group."""
    slots = pool.slots(rows)
    return [own.name for own in coinciding if _fitting([own], pool, slots, rows.group * 1.0)]


def _fitting(alike: list[Choice], pool: CandidatePool, slots: Array, y: Array) -> list[Choice]:
    """Those whose names fit the images of the first."""
    if pool.vectors is None:
        return alike
    members = alike[0].members(slots)
    errors = y if y[members].mean() > y.mean() else -y
    misfits = pool.vectors.misfits([own.candidate for own in alike], slots[members], slots, errors)
    return [own for own in alike if own.candidate not in misfits]
