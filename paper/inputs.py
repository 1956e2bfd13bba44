"""Everything that ``run.py`` needs, read or found before anything is embedded."""

import warnings
from contextlib import contextmanager

import analyses
import image_files
from common import say

from gapdecomp import GapDecompError


@contextmanager
def _noting(problems):
    try:
        yield
    except GapDecompError as error:
        problems.append(str(error))


def _require(folder, patterns, source):
    """Files that a reader does without, and the analyses do not."""
    absent = [p for p in patterns if not any(folder.glob(p)) and not any(folder.glob(f"*/{p}"))]
    if absent:
        raise GapDecompError(f"Found no {' and no '.join(absent)} in {folder}. Download {source}.")


def _check_rotations(folder):
    patterns = [
        f"*{spelt}-images-*with-rotation.csv"
        for split, spelt in (("train", "train"), ("val", "validation"), ("test", "test"))
        if any(folder.glob(f"**/open_images_extended_miap_boxes_{split}.csv"))
    ]
    _require(folder, patterns, "Open Images' image IDs, which say which images lie sideways")


def _check_images(space, name, whole):
    """Without the data set's table, ``whole``, it can only be seen whether there are any."""
    root = space.data / name
    ids = None if whole is None else analyses.pictured(name, whole)["id"]
    if space.has_ready(name, "siglip.npz"):
        held = space.ready(name, "siglip.npz").ids
        if ids is not None and not ids.isin(held).any():
            raise GapDecompError(f"{root / 'siglip.npz'} has none of {name}'s ids.")
    elif ids is not None:
        image_files.find(root, ids)
    elif not any(path.suffix.lower() == ".jpg" for path in image_files.candidates(root)):
        raise image_files.none_found(root)


def read(space):
    """The tables by folder. One error lists all that is missing or unreadable."""
    pictured = ["celeba", *analyses.object_folders(space)]
    captioned = analyses.caption_folder(space)
    tables = {}
    problems = []
    for name in dict.fromkeys([*pictured, captioned, "norms"]):
        say(f"Checking {space.data / name}")
        with _noting(problems), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Found no ")  # such files are required below
            tables[name] = analyses.read(space, name)
        if name in pictured:
            with _noting(problems):
                _check_images(space, name, tables.get(name))
    with _noting(problems):
        _require(space.data / "celeba", ["identity_CelebA.*"], "CelebA's identity_CelebA.txt")
    unembedded = [name for name in pictured if not _is_ready(space, name, "siglip.npz", problems)]
    if "miap" in unembedded:
        with _noting(problems):
            _check_rotations(space.data / "miap")
    captions_ready = _is_ready(space, captioned, "siglip_captions.npz", problems)
    if unembedded or not captions_ready:
        say(f"Loading {space.model}")
        with _noting(problems):
            encoder = space.encoder
            if not captions_ready:
                encoder.texts(["a caption"])  # an image-only model fails here, and not hours later
    if problems:
        listed = "".join(f"\n- {problem}" for problem in dict.fromkeys(problems))
        raise GapDecompError(f"Nothing was embedded. Mend these first:{listed}")
    return tables


def _is_ready(space, name, file, problems):
    with _noting(problems):
        return space.has_ready(name, file)
    return False
