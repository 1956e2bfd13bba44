"""Type aliases shared by the whole package."""

from __future__ import annotations

import os
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Selection: TypeAlias = slice | NDArray[Any]
Seed: TypeAlias = int | np.random.Generator | np.random.SeedSequence | None
PathLike: TypeAlias = str | os.PathLike[str]
