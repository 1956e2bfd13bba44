"""Check that the installed package is whole, and that its command runs its main jobs."""

import argparse
import io
import json
import subprocess
import sys
import sysconfig
import tempfile
from importlib import metadata
from pathlib import Path

import pandas as pd

import gapdecomp

SOURCE = Path(__file__).resolve().parents[1] / "src" / "gapdecomp"
INSTALLED = Path(sysconfig.get_path("purelib"), "gapdecomp").resolve()
COMMAND = Path(sysconfig.get_path("scripts"), "gapdecomp")
ORIGINS = {"git": "vcs_info", "wheel": "archive_info"}  # what pip records of each
# Named, because a new checkout also lacks a file that was never committed.
DATA = {
    "explanation/discovery/vocabulary.txt",
    "results/templates/blocks.html",
    "results/templates/page.html",
}


def check_origin(origin):
    imported = Path(gapdecomp.__file__).resolve().parent
    if imported != INSTALLED:
        sys.exit(f"gapdecomp is imported from {imported}, not from {INSTALLED}.")
    record = json.loads(metadata.distribution("gapdecomp").read_text("direct_url.json") or "{}")
    if ORIGINS[origin] not in record:
        sys.exit(f"The installed copy is not the one from {origin}: {record}")


def files_in(folder):
    paths = (path.relative_to(folder) for path in folder.rglob("[!.]*") if path.is_file())
    return {path.as_posix() for path in paths if "__pycache__" not in path.parts}


def check_files(origin):
    """Every file counts: the templates, the vocabulary and the constructs, as well as the code."""
    if missing := sorted((DATA | files_in(SOURCE)) - files_in(INSTALLED)):
        sys.exit(
            f"The copy from {origin} lacks {', '.join(missing)}. A file is left out if "
            ".gitignore or pyproject.toml excludes it, and from git if it is not committed."
        )


def check_commands(folder):
    def run(command):
        return subprocess.check_output([COMMAND, *command.split()], cwd=folder, encoding="utf-8")

    run("demo")
    photos, vectors = gapdecomp.datasets.simulate_cooking(5000, vectors=True)
    photos.to_csv(folder / "photos.csv", index=False)
    vectors.save(folder / "photos.npz")
    text = run("decompose correct~cooking|gender photos.csv --covariates photos.npz --format csv")
    selection = pd.read_csv(io.StringIO(text), index_col="term").loc["selection"]
    if selection["conf_high"] >= 0:
        sys.exit(f"decompose does not find the simulated selection:\n{text}")
    gapdecomp.datasets.simulate_predictions(5000).to_csv(folder / "scores.csv", index=False)
    run(
        "explain scores.csv --truth cooking --score score --group gender --captions caption "
        "--report report.html"
    )
    report = (folder / "report.html").read_text(encoding="utf-8")
    if lacking := [text for text in ("<table", "<img", "grill", "</html>") if text not in report]:
        sys.exit(f"The report has no {', '.join(lacking)}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("origin", choices=ORIGINS)
    origin = parser.parse_args().origin
    check_origin(origin)
    check_files(origin)
    with tempfile.TemporaryDirectory() as folder:
        check_commands(Path(folder))
