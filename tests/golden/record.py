"""Record golden results: ``python -m tests.golden.record AREA [CASE...]``, by default all cases."""

import json
import sys
import warnings

import gapdecomp
from tests.golden import AREAS, FOLDER, cases, recorded, recorded_path

sys.path.append(str(FOLDER.parent / "support"))  # as pytest's configuration does

from tests.golden import views


def as_text(value, depth, indent=""):
    """JSON that is indented down to ``depth``, and has one line for each value below it."""
    if depth == 0 or not value:
        return json.dumps(value, allow_nan=False, separators=(",", ":"))
    inner = indent + " "
    lines = [f"{inner}{json.dumps(k)}: {as_text(v, depth - 1, inner)}" for k, v in value.items()]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def record(area, names):
    calls = cases(area)
    content = dict(recorded(area))
    for name in names or calls:
        result = calls[name]()
        content[name] = views.tables(result, views.views_of(result))
    kept = {name: content[name] for name in calls if name in content}
    recorded_path(area).write_text(as_text(kept, 3) + "\n", encoding="utf-8")


if __name__ == "__main__":
    if not sys.argv[1:] or sys.argv[1] not in AREAS:
        sys.exit(f"{__doc__}\nThe areas are {', '.join(AREAS)}.")
    warnings.simplefilter("ignore", gapdecomp.GapDecompWarning)
    record(sys.argv[1], sys.argv[2:])
