"""Reading coordinates, and gathering the rows into a few hundred places."""

import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy import sparse

from gapdecomp._typing import Array
from gapdecomp.errors import DataError
from gapdecomp.inputs import arguments, coding
from gapdecomp.inputs.frames import column

_FEWEST = 10
_HALVINGS = 9  # leave 512 places, each far smaller than the range that is allowed for
_MOST_WITHIN = 0.25  # of the coordinates' variance, that may lie within clusters
_DEGREES = (re.compile(r"(longitude|long?|lng)(?![a-z])"), re.compile(r"lat(itude)?(?![a-z])"))


@dataclass(frozen=True, eq=False)
class Places:
    """The rows' clusters, by their labels. ``inference.spatial`` finds the ``components``."""

    points: Array
    weights: Array
    components: Array | None = None  # with a column for each degree of freedom

    @classmethod
    def read(
        cls, frame: pd.DataFrame, coordinates: Any, positions: Array, units: Array, weights: Array
    ) -> tuple[Self, Array, str]:
        """Also each row's place, and words for the summary. A unit's rows are at their centre."""
        names = arguments.names(coordinates)
        axes = {name: coding.numbers(column(frame, name).iloc[positions]) for name in names}
        points = _points(axes, frame.index[positions])
        # Nothing but their ranges can show that the two are swapped.
        words = " and ".join(f"{k} ({x.min():.6g} to {x.max():.6g})" for k, x in axes.items())
        centres = pd.DataFrame(points).groupby(units).transform("median").to_numpy()
        if ((points - centres) ** 2).sum() > _MOST_WITHIN * len(points) * points.var(axis=0).sum():
            raise DataError(
                "With coordinates, each cluster (or repeated id) must lie in one part of the map, "
                "and these are spread across it. Give coordinates or cluster, not both."
            )
        distinct, at = np.unique(centres, axis=0, return_inverse=True)
        if (n := len(distinct)) < _FEWEST:
            raise DataError(f"Spatial errors need {_FEWEST} places or clusters, and there are {n}.")
        sets = [np.arange(n)]
        for _ in range(_HALVINGS):
            sets = [half for own in sets for half in _halves(distinct, own) if len(half)]
        place = np.empty(n, np.intp)
        place[np.concatenate(sets)] = np.repeat(np.arange(len(sets)), list(map(len, sets)))
        codes = place[at.ravel()]
        middles = np.array([distinct[own].mean(axis=0) for own in sets])
        return cls(middles, np.bincount(codes, weights) / weights.sum()), codes, words

    @property
    def df(self) -> int:
        assert self.components is not None
        return int(self.components.shape[1])

    def project(self, by_place: Any, labels: pd.Index) -> Any:
        """From influence values by place, ones whose cross-products are the covariance."""
        assert self.components is not None
        return by_place @ sparse.csr_array(self.components[labels.to_numpy().astype(np.intp)])

    def matches(self, other: Self | None) -> bool:
        if other is None or other.components is None or self.components is None:
            return False
        alike = self.components.shape == other.components.shape
        return alike and np.allclose(self.components, other.components)


def _halves(points: Array, members: Array) -> list[Array]:
    along = points[members, np.ptp(points[members], axis=0).argmax()]
    return np.array_split(members[np.argsort(along, kind="stable")], 2)


def _points(values: dict[str, Array], rows: pd.Index) -> Array:
    """In the plane or, from degrees, on the unit sphere, where the date line is no edge."""
    if len(names := list(values)) != 2:
        raise DataError("coordinates takes the names of two columns, such as ('lon', 'lat').")
    degrees = [[name for name in names if own.search(name.lower())] for own in _DEGREES]
    spherical = sorted(map(len, degrees)) == [1, 1] and degrees[0] != degrees[1]
    limits = {degrees[0][0]: 360, degrees[1][0]: 90} if spherical else dict.fromkeys(names, np.inf)
    for name, limit in limits.items():
        if (bad := ~(np.abs(values[name]) <= limit)).any():
            what = "missing" if np.isnan(values[name][bad][0]) else f"past {limit} degrees"
            raise DataError(
                f"The coordinate {name!r} is {what} in row {rows[bad][0]} "
                f"({bad.sum():,} in all). Correct or drop those rows, and check that the two "
                "columns are not swapped. Those not named like lon and lat are read as planar."
            )
    if not spherical:
        return np.column_stack(list(values.values()))
    lon, lat = np.radians([values[degrees[0][0]] % 360, values[degrees[1][0]]])
    return np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
