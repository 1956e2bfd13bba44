"""The progress bar, which writes to stderr."""

from __future__ import annotations

import sys
from typing import Any


def progress_bar(total: int, label: str, shown: bool, unit: str = "it") -> Any:
    from tqdm import tqdm

    return tqdm(total=total, desc=label, unit=unit, disable=not shown, file=sys.stderr)
