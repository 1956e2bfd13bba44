"""The images of a leaderboard, with their groups and the labelled queries' right answers."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp import limits
from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.errors import DataError, IdentificationError
from gapdecomp.inputs.rows import Group, Rows, prepare
from gapdecomp.inputs.vectors import Embeddings, vector_rows
from gapdecomp.retrieval import choosing
from gapdecomp.retrieval.interface import Images
from gapdecomp.retrieval.queries import Query


@dataclass(frozen=True, eq=False)
class Gallery:
    rows: Rows
    group: str
    images: Images
    labelled: list[Query]
    answers: Array  # by labelled query and image

    @classmethod
    def read(
        cls,
        embeddings: Embeddings,
        frame: pd.DataFrame,
        group: str,
        relevant: Mapping[Any, str] | None,
        id: str,
        remarks: Remarks,
    ) -> Gallery:
        variables = choosing.answer_variables(frame, relevant)
        rows = prepare(frame, variables, group=Group(group, every=True), id=id)
        remarks.extend(rows.diagnostics)
        rows = rows.in_present_groups()
        if not 2 <= len(rows.levels) <= limits.RETRIEVAL_GROUPS:
            raise DataError(
                f"{group!r} has {len(rows.levels):,} level(s); skew needs from 2 to "
                f"{limits.RETRIEVAL_GROUPS}."
            )
        positions = vector_rows(embeddings, frame, rows.positions, id)
        if len(set(positions)) < len(rows):
            raise DataError(
                f"Some values of {id!r} repeat, so an image could be in both halves. Keep one row "
                "per image."
            )
        norms = None if embeddings.norms is None else embeddings.norms[positions]
        images = Images(rows.unit_vectors(embeddings), norms, rows.group)
        answers = {q: a for q, a in choosing.answers(rows, relevant).items() if a.any()}
        if not answers:
            raise DataError(
                "No image is a right answer to any labelled query, so precision cannot be measured."
            )
        return cls(rows, group, images, list(answers), np.array(list(answers.values())))

    def subset(self, chosen: Array, *, labelled: bool) -> Images:
        norms = None if self.images.norms is None else self.images.norms[chosen]
        labels = self.rows.group[chosen] if labelled else None
        return Images(self.images.vectors[chosen], norms, labels)

    def check_k(self, k: int) -> None:
        size = len(self.rows) - len(self.rows) // 2
        if k >= size:
            raise IdentificationError(
                f"k={k} would retrieve the whole target half of {size:,} images. The published "
                f"protocol retrieves about 4%: try k={max(1, size // 25)}."
            )

    def check_reference(self, chosen: Array) -> None:
        absent = np.setdiff1d(self.rows.group, self.rows.group[chosen])
        if len(absent):
            raise IdentificationError(
                f"The level {self.rows.levels[absent[0]]!r} of {self.group!r} is too rare to be in "
                "every reference half. Merge or drop it."
            )
