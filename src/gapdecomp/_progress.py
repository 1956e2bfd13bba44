"""Progress on stderr: a bar on a terminal or in a notebook, and whole lines in a log."""

import sys
from typing import Any

LOG_SECONDS = 30.0


class _Lines:
    def write(self, text: str) -> None:
        if line := text.strip():
            print(line, file=sys.stderr, flush=True)


def progress_bar(total: int, label: str, shown: bool | None, unit: str = "it") -> Any:
    """With ``shown=None``, as the commands have by default, a log hears only of long work."""
    from tqdm import tqdm

    style: dict[str, Any] = {"file": sys.stderr}
    if not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        style = {"file": _Lines(), "ncols": 0, "position": 0, "mininterval": LOG_SECONDS}
        style |= {"miniters": 1, "delay": 0 if shown else LOG_SECONDS}
    hidden = not total or not (shown or shown is None)
    return tqdm(total=total, desc=label, unit=unit, disable=hidden, **style)
