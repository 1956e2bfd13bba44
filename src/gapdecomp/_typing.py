"""Type aliases shared by the whole package."""

import os
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

if TYPE_CHECKING:
    from matplotlib.axes import Axes as Axes
else:
    Axes = Any  # matplotlib is imported only to draw

Array: TypeAlias = NDArray[Any]
Selection: TypeAlias = slice | NDArray[Any]
Seed: TypeAlias = int | np.random.Generator | np.random.SeedSequence | None
PathLike: TypeAlias = str | os.PathLike[str]
