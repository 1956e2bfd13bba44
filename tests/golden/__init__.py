"""The numbers that each documented call gives.

``calls/AREA.py`` has the calls, and ``recorded/AREA.json`` their tables. After a deliberate change,
record the cases that it alters, and read the difference before committing it:

    python -m tests.golden.record AREA CASE...
"""

import functools
import importlib
import json
from pathlib import Path

FOLDER = Path(__file__).parent
AREAS = sorted(path.stem for path in FOLDER.glob("calls/[!_]*.py"))


def cases(area):
    return importlib.import_module(f"tests.golden.calls.{area}").CASES


def recorded_path(area):
    return FOLDER / "recorded" / f"{area}.json"


@functools.cache
def recorded(area):
    path = recorded_path(area)
    return json.loads(path.read_text(encoding="utf-8")) if path.exists() else {}
