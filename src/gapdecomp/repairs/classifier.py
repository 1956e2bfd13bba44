"""A repaired classifier, ready for new images."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._remarks import Remarks
from gapdecomp._typing import Array
from gapdecomp.errors import DataError
from gapdecomp.inputs.coding import find_level
from gapdecomp.inputs.frames import as_frame
from gapdecomp.inputs.rows import Group, Rows, prepare
from gapdecomp.inputs.vectors import BY_POSITION, unit_rows
from gapdecomp.repairs.crossfit import FittedMethod
from gapdecomp.repairs.origin import VectorSpace, as_embeddings


@dataclass(frozen=True, eq=False, repr=False)
class RepairedClassifier:
    """One method of ``compare_repairs`` for one class, fitted on all the images. It pickles.

    Attributes
    ----------
    method, name : str
        The method, and the class that it predicts.
    needs : tuple of str
        With ``"group in use"``, ``predict`` must be told each image's group.

    Examples
    --------
    >>> import gapdecomp
    >>> df, vectors = gapdecomp.datasets.simulate_cooking(1000, vectors=True)
    >>> tried = gapdecomp.compare_repairs(
    ...     vectors, df, group="gender", classes="cooking", methods="prototypes"
    ... )
    >>> tried.classifier("prototypes").needs
    ('group labels', 'class labels')
    """

    method: str
    name: str
    needs: tuple[str, ...]
    _fitted: FittedMethod
    _space: VectorSpace
    _group: str
    _levels: list[Any]

    def predict(self, embeddings: Any, data: Any = None, *, id: str = "id") -> pd.DataFrame:
        """Classify images. Any repair of the geometry is applied here.

        Parameters
        ----------
        embeddings : Embeddings or 2-D array
            Of the same kind as those that were compared.
        data : table, optional
            The rows to classify, with their groups if the method needs them. By default, every
            vector is classified.
        id : str
            The column of ``data`` on which the embeddings are joined.

        Returns
        -------
        DataFrame
            Columns ``prediction`` (0 or 1) and ``score``, which is positive for the class. It has
            the index of ``data``, or else the ids.

        Raises
        ------
        DataError
            If the method needs groups that are absent or new, or an id has no vector.
        ModelError
            If the vectors are from another model, or were repaired differently.

        Examples
        --------
        >>> import gapdecomp
        >>> df, vectors = gapdecomp.datasets.simulate_cooking(1000, vectors=True)
        >>> tried = gapdecomp.compare_repairs(
        ...     vectors, df, group="gender", classes="cooking", methods="prototypes"
        ... )
        >>> tried.classifier("prototypes").predict(vectors).shape
        (1000, 2)
        """
        given = as_embeddings(embeddings)
        self._space.check(given, "classifier")
        by_group = self._fitted.cuts is not None
        groups = None
        if data is not None:
            remarks = Remarks()
            group = Group(self._group, every=True) if by_group else None
            rows = prepare(as_frame(data), [], group=group, id=id)
            remarks.extend(rows.diagnostics)
            groups = self._codes(rows.in_present_groups()) if by_group else None
            x = rows.unit_vectors(embeddings)
            index = rows.frame.index[rows.positions]
            remarks.emit()
        elif by_group:
            raise DataError(
                f"{self.method} has a threshold for each group, so give predict a table with the "
                f"images' {self._group}."
            )
        else:
            x = unit_rows(given.vectors, given.ids, np.float32)
            index = None if given.info.get(BY_POSITION) else pd.Index(given.ids, name="id")
        mapped = x if self._fitted.map is None else self._fitted.map(x)
        scores = self._fitted.scores(mapped, groups)
        return pd.DataFrame({"prediction": (scores > 0).astype(int), "score": scores}, index)

    def _codes(self, rows: Rows) -> Array:
        known = [find_level(level, self._levels, self._group) for level in rows.levels]
        return np.asarray(np.array(known)[rows.group])

    def __repr__(self) -> str:
        return f"<RepairedClassifier: {self.method} for {self.name}; {', '.join(self.needs)}>"
