"""What the scripts share: their options, and finding or making a data set's vectors."""

import argparse
import functools
import sys
import tempfile
import warnings
from dataclasses import dataclass
from pathlib import Path

import image_files
import numpy as np
from threadpoolctl import threadpool_limits

import gapdecomp
from gapdecomp import datasets, embed

MODEL_NAMES = {
    "hf-hub:timm/vit_base_patch32_clip_224.openai": "CLIP ViT-B/32",
    "hf-hub:timm/resnet50_clip.openai": "CLIP RN50",
    "hf:google/siglip-base-patch16-224": "SigLIP B/16",
    embed.DEFAULT_MODEL: "OpenCLIP ViT-B/32",
}


def parser(description):
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--data", type=Path, required=True, help="holds a folder per data set")
    options.add_argument("--out", type=Path, required=True, help="gets a folder per study")
    options.add_argument(
        "--model", help=f"default: the ready vectors' models, or else {embed.DEFAULT_MODEL}"
    )
    return options


def run_script(main):
    """Run a script so that a warning, or a mistake in the input, is one line.

    Matrix products get one thread, since their last digits depend on how the work is divided.
    """
    warnings.simplefilter("ignore", gapdecomp.errors.UnmatchedKeywordWarning)
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    import scipy.linalg  # noqa: F401  (its own BLAS can be limited only once it is loaded)

    try:
        with threadpool_limits(1, "blas"):
            main()
    except gapdecomp.GapDecompError as error:
        say(f"Error: {error}")
        sys.exit(2)


def say(stage):
    print(stage, file=sys.stderr, flush=True)


def model_name(model):
    return MODEL_NAMES.get(model, model)


@functools.lru_cache(maxsize=1)
def encoder(model):
    return embed.Encoder(model)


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
    """Each data set has a folder in ``data``. What has to be embedded is kept in ``out/stores``."""

    data: Path
    out: Path
    model: str | None = None

    @classmethod
    def from_arguments(cls, arguments):
        return cls(arguments.data, arguments.out, arguments.model)

    def ready(self, name, captions=False):
        """The files of ready vectors by model, in the order of their names: CLIP before SigLIP."""
        paths = sorted((self.data / name).glob("*.npz"))
        return {_model_of(p): p for p in paths if p.stem.endswith("_captions") == captions}

    def models(self, name):
        """The main model for a data set's images, and then those that check it."""
        return [self.model] if self.model else list(self.ready(name)) or [embed.DEFAULT_MODEL]

    def images(self, name, table, model=None):
        """The rows of ``table`` that have a vector, and the vectors: ready ones, or made now."""
        model = model or self.models(name)[0]
        if path := self.ready(name).get(model):
            return _matched(table, embed.load(path))
        store = self.out / "stores" / name
        paths = image_files.find(self.data / name, table["id"])
        if "rotation" in table:
            angles = table.set_index("id")["rotation"].dropna()
            paths = image_files.upright(paths, angles, store.with_name(f"{name}_upright"))
        return _matched(table, embed.Encoder(model).images(paths, out=store, progress=True))

    def captions(self, name, table, model=None):
        """One row per caption that has a vector, with the id ``IMAGE#N``, and the vectors."""
        model = model or self.models(name)[0]
        rows = table[["id", "gender", "captions"]].explode("captions").dropna()
        rows = rows.rename(columns={"id": "image", "captions": "caption"})
        rows["id"] = rows["image"] + "#" + rows.groupby("image").cumcount().astype(str)
        if path := self.ready(name, captions=True).get(model):
            return _matched(rows, embed.load(path))
        store = self.out / "stores" / f"{name}_captions"
        made = embed.Encoder(model).texts(rows["caption"], ids=rows["id"], out=store, progress=True)
        return _matched(rows, made)


def _matched(table, vectors):
    table = table[table["id"].isin(vectors.ids)].reset_index(drop=True)
    return table, vectors.select(table["id"])


def utkface(space, model=None):
    """The faces and their vectors. Labels are in file names, so ready vectors need no images."""
    model = model or space.models("utkface")[0]
    if path := space.ready("utkface").get(model):
        with tempfile.TemporaryDirectory() as folder:
            for name in embed.load(path).ids:
                Path(folder, Path(name).name).touch()
            table = datasets.read_utkface(folder)
    else:
        table = datasets.read_utkface(space.data / "utkface")
    return space.images("utkface", table, model)
