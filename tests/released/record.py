"""Write everything under ``recorded/``. Run it on a checkout of the release, never on later code.

Copy this folder into that checkout, and from its root run

    PYTHONPATH=src:tests python -m tests.released.record surface results
    PYTHONPATH=src:tests python -m tests.released.record weights

The first needs the oldest dependencies that pyproject.toml allows (see ``.ci/oldest``), so that the
pickles open under every version. The second needs the ``embed`` extra.
"""

import inspect
import json
import pickle
import re
import shutil
import sys
import warnings

import pandas as pd
from helpers import ROOT

import gapdecomp
from gapdecomp import errors
from tests.released import RECORDED, calls, comparing, surface, views

MODULES = ["gapdecomp", "gapdecomp.embed", "gapdecomp.datasets", "gapdecomp.retrieval"]
ATTRIBUTE_OF_VIEW = {"tidy_90": "tidy", "steps_hc3": "steps"}


def as_text(value, depth, indent=""):
    """JSON that is indented down to ``depth``, and has one line for each value below it."""
    if depth == 0 or not isinstance(value, dict) or not value:
        return json.dumps(value, allow_nan=False, separators=(",", ":"))
    inner = indent + " "
    lines = [f"{inner}{json.dumps(k)}: {as_text(v, depth - 1, inner)}" for k, v in value.items()]
    return "{\n" + ",\n".join(lines) + f"\n{indent}}}"


def write(path, content, depth):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(as_text(content, depth) + "\n", encoding="utf-8")


def record_surface():
    exported = {module: list(surface.resolve(module).__all__) for module in MODULES}
    paths = [f"{module}.{name}" for module, names in exported.items() for name in names]
    manual = (ROOT / "docs" / "api.md").read_text(encoding="utf-8")
    paths += re.findall(r"^::: (\S+)", manual, re.MULTILINE)
    for name, cls in inspect.getmembers(errors, inspect.isclass):
        if issubclass(cls, Exception):
            paths.append(f"gapdecomp.errors.{name}")
    things = {path: surface.resolve(path) for path in sorted(set(paths))}

    classes = {path: thing for path, thing in things.items() if inspect.isclass(thing)}
    builtin = [ValueError, ImportError, UserWarning, tuple]
    known = classes | {f"builtins.{cls.__name__}": cls for cls in builtin}
    bases = {
        path: [other for other in known if other != path and issubclass(cls, known[other])]
        for path, cls in classes.items()
    }
    commands = surface.commands()
    content = {
        "exported": exported,
        "bases": {path: found for path, found in bases.items() if found},
        "names": {path: surface.describe(thing) for path, thing in things.items()},
        "commands": {name: surface.describe_command(commands[name]) for name in commands},
    }
    write(RECORDED / "surface.json", content, 4)


def record_views(case, result):
    if isinstance(result, pd.DataFrame | pd.Series):
        names = ["itself"]
    else:
        names = [name for name in views.VIEWS if hasattr(result, ATTRIBUTE_OF_VIEW.get(name, name))]
    content = {}
    for name in names:
        try:
            content[name] = views.take(result, name)
        except gapdecomp.GapDecompError as error:
            print(f"{case} has no {name}: {error}")
    write(comparing.results_path(case), content, 3)


def record_results():
    results = {case: calls.today(case) for case in [*calls.CALLS, *calls.SEQUELS]}
    results["summary"] = results["decompose_untidy"].summary()
    for case in calls.PICKLED:
        path = calls.pickle_path(case)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(pickle.dumps(results[case]))
    for case, result in results.items():
        record_views(case, result)


def record_weights():
    folder = RECORDED / "weights"
    if folder.exists():
        shutil.rmtree(folder)
    record_views("trained_leaderboard", calls.trained_leaderboard(folder))
    (path,) = folder.iterdir()
    record_views("trained_scores", calls.trained_scores(path))


if __name__ == "__main__":
    warnings.simplefilter("ignore", gapdecomp.GapDecompWarning)
    parts = {"surface": record_surface, "results": record_results, "weights": record_weights}
    if not sys.argv[1:] or set(sys.argv[1:]) - set(parts):
        sys.exit(__doc__)
    for part in sys.argv[1:]:
        parts[part]()
