"""Finding the data and its vectors, and saving what the scripts produce."""

import argparse
import sys
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import image_files
import numpy as np
import pandas as pd
from matplotlib import pyplot

import gapdecomp
from gapdecomp import embed

pyplot.switch_backend("Agg")


class Errors(NamedTuple):
    """The ``cov_type`` of one equation, and of the models with two rows per attribute."""

    single: str
    stacked: str


PAPER_ERRORS = Errors("nonrobust", "cluster")
DEFAULT_ERRORS = Errors("two_way", "two_way")


def parser(description):
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--data", type=Path, required=True, help="holds a folder per data set")
    options.add_argument("--out", type=Path, required=True, help="gets a folder per study")
    options.add_argument("--latex", action="store_true", help="write the tables as LaTeX too")
    options.add_argument(
        "--model", help=f"default: the ready vectors' model, or else {embed.DEFAULT_MODEL}"
    )
    return options


def run_script(main):
    """Run a script so that a warning, or a mistake in the input, is one line."""
    warnings.simplefilter("ignore", gapdecomp.errors.UnmatchedKeywordWarning)
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        main()
    except gapdecomp.GapDecompError as error:
        print(f"Error: {error}", file=sys.stderr)
        sys.exit(2)


def say(stage):
    print(stage, file=sys.stderr, flush=True)


def _model_of(path):
    """The model that a file of vectors names. The vectors themselves stay on disk."""
    try:
        with np.load(path, allow_pickle=False) as file:
            return str(file["model"].astype(str).item())
    except Exception as error:  # zip and numpy each have their own errors
        raise gapdecomp.GapDecompError(
            f"{path} is not an .npz file of 'ids', 'vectors' and 'model' ({error})."
        ) from error


@dataclass
class Workspace:
    """A study writes to ``out/study``. All studies share the vectors in ``out/stores``."""

    data: Path
    out: Path
    model: str | None
    study: str = "dispersion"
    latex: bool = False

    @classmethod
    def from_arguments(cls, arguments, study):
        return cls(arguments.data, arguments.out, arguments.model, study, arguments.latex)

    def __post_init__(self):
        self.results = self.out / self.study
        self.results.mkdir(parents=True, exist_ok=True)
        self._encoder = None
        # One model serves every analysis: that of any ready vectors, or else the paper's.
        ready = min(self.data.glob("*/siglip.npz"), default=None)
        self.model = self.model or (_model_of(ready) if ready else embed.DEFAULT_MODEL)

    @property
    def encoder(self):
        self._encoder = self._encoder or embed.Encoder(self.model)
        return self._encoder

    def release_model(self):
        """Free its weights for the analysis. It is loaded again if it is needed."""
        self._encoder = None

    def has_ready(self, name, file):
        path = self.data / name / file
        return path.exists() and _model_of(path) == self.model

    def ready(self, name, file):
        return embed.load(self.data / name / file) if self.has_ready(name, file) else None

    def images(self, name, table):
        """The rows of ``table`` that have a vector, and the vectors: ready ones, or made now."""
        vectors = self.ready(name, "siglip.npz")
        if vectors is None:
            paths = image_files.find(self.data / name, table["id"])
            if "rotation" in table:
                angles = table.set_index("id")["rotation"].dropna()
                paths = image_files.upright(paths, angles, self.out / "upright" / name)
            vectors = self.encoder.images(paths, out=self.out / "stores" / name, progress=True)
        self.release_model()
        return table[table["id"].isin(vectors.ids)].reset_index(drop=True), vectors

    def captions(self, name, table):
        """One row per caption that has a vector, with the id ``IMAGE#N``, and the vectors."""
        rows = table[["id", "gender", "captions"]].explode("captions").dropna()
        rows = rows.rename(columns={"id": "image", "captions": "caption"})
        rows["id"] = rows["image"] + "#" + rows.groupby("image").cumcount().astype(str)
        vectors = self.ready(name, "siglip_captions.npz")
        if vectors is None:
            store = self.out / "stores" / f"{name}_captions"
            vectors = self.encoder.texts(rows["caption"], ids=rows["id"], out=store, progress=True)
        self.release_model()
        return rows[rows["id"].isin(vectors.ids)].reset_index(drop=True), vectors

    def tables(self, number, paper, default, source, title):
        """A numbered table with the paper's settings, and its companion with the defaults too."""
        settings = "Median similarity, in-sample floors, classical errors."
        self.table(f"table_S{number}", paper, source, f"{title} {settings}")
        both = stack({"paper": paper, "default": default}, "settings")
        settings = f"Paper: {settings} Default: mean similarity, held-out floors, two-way errors."
        self.table(f"companion_S{number}", both, source, f"{title} {settings}")

    def table(self, name, frame, source, title="", latex=True):
        """Save CSV, and LaTeX if asked for. Both say which data, model and n they came from."""
        gapdecomp.write_table(frame.assign(source=source), self.results / f"{name}.csv")
        if latex and self.latex:
            gapdecomp.write_table(
                frame, self.results / f"{name}.tex", note=f"{title} {source}.".strip()
            )

    def figure(self, name, panels):
        """Save panels, each a (drawing function, source) pair, two to a row."""
        columns = min(2, len(panels))
        rows = -(-len(panels) // columns)
        figure = pyplot.figure(figsize=(7.5 * columns, 5 * rows), layout="constrained")
        for part, (draw, source) in zip(
            figure.subfigures(rows, columns, squeeze=False).flat, panels, strict=False
        ):
            draw(part.subplots())
            part.suptitle(source.replace("; ", ";\n", 1), fontsize=9, color="0.3")
        self.save(name, figure)

    def save(self, name, figure):
        figure.savefig(self.results / f"{name}.png", dpi=100)
        pyplot.close(figure)


def stack(tables, key):
    """Several tables as one, with a first column that says which is which."""
    return pd.concat(tables, names=[key]).reset_index(level=0).reset_index(drop=True)
