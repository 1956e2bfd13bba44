"""MIAP's people, joined to Open Images' boxes."""

from __future__ import annotations

import csv
import io
from collections.abc import Iterable
from pathlib import Path

import pandas as pd

from gapdecomp._typing import PathLike
from gapdecomp.datasets import common
from gapdecomp.datasets.common import GENDERS, locate, official, reading, set_group, sets_by
from gapdecomp.diagnostics import issue
from gapdecomp.errors import DataError, listing
from gapdecomp.inputs.files.tables import read_table
from gapdecomp.inputs.frames import column

_SITE = "https://storage.googleapis.com/openimages/web/"
_MIAP = f"MIAP's box files ({_SITE}extended.html)"
_OPEN_IMAGES = f"Open Images' boxes, class names and image IDs ({_SITE}download_v7.html)"
_PRESENTATION = {"predominantly feminine": "female", "predominantly masculine": "male"}
_AGES = ("young", "middle", "older")
# These classes say who is pictured: they restate a group, or stand where none was given.
_PEOPLE = ("Man", "Woman", "Boy", "Girl", "Person")
_ANGLES = (0, 90, 180, 270)
_BLOCK_BYTES = 2**22


def read_miap(folder: PathLike) -> pd.DataFrame:
    """MIAP (Schumann et al. 2021) with the Open Images box labels of its images.

    ``folder`` holds any of ``open_images_extended_miap_boxes_{train,val,test}.csv``, the matching
    ``*-annotations-bbox.csv`` (which is streamed), and ``class-descriptions-boxable.csv``.

    The columns are ``id`` (``<ImageID>.jpg``), ``split``, ``gender`` (female, male: MIAP's feminine
    and masculine presentation), ``age`` (young, middle, older), the list ``objects``, and a 0/1
    column per object. A group is missing unless the image's people have exactly one known value of
    it. ``attrs["attributes"]`` names the objects other than Man, Woman, Boy, Girl and Person. With
    each split's ``*-with-rotation.csv`` there is also ``rotation``: the degrees counterclockwise
    that turn the stored pixels upright, missing where Open Images does not know.

    Examples
    --------
    >>> import gapdecomp
    >>> gapdecomp.datasets.read_miap("miap")["age"].cat.categories.tolist()
    ['young', 'middle', 'older']
    """
    (files,) = locate(folder, ["open_images_extended_miap_boxes_*.csv"], source=_MIAP)
    splits = [path.stem.rpartition("_")[2] for path in files]
    spelt = ["validation" if split == "val" else split for split in splits]
    classes, *boxes = locate(
        folder,
        ["*class-descriptions-boxable.csv", "*class-descriptions*.csv"],
        *([f"*{split}-annotations-bbox.csv"] for split in spelt),
        source=_OPEN_IMAGES,
    )
    names = _class_names(classes[0])
    by_split = [_people(path, split) for path, split in zip(files, splits, strict=True)]
    people = pd.concat(by_split)
    images = people.drop_duplicates("image", ignore_index=True)
    table = pd.DataFrame({"id": images["image"] + ".jpg", "split": images["split"]})
    for name, levels in (("gender", GENDERS), ("age", _AGES)):
        labels = sets_by(zip(people["image"], people[name], strict=True))
        set_group(table, name, [labels[image] for image in images["image"]], levels)

    patterns = [f"*{split}-images-*with-rotation.csv" for split in spelt]
    if missing := [pattern for pattern in patterns if not common.search(folder, pattern)]:
        issue([common.missed(missing, "turning sideways images upright", _OPEN_IMAGES, folder)])
    else:
        angles: dict[str, float] = {}
        for pattern, own in zip(patterns, by_split, strict=True):
            angles |= _rotations(common.search(folder, pattern)[0], set(own["image"]))
        table["rotation"] = images["image"].map(angles).astype(float)

    found = (
        _boxed(paths[0], own["image"], names) for paths, own in zip(boxes, by_split, strict=True)
    )
    objects = sets_by(pair for pairs in found for pair in pairs)
    every = sorted(set().union(*objects.values()))
    table = common.with_objects(table, [objects[image] for image in images["image"]], every)
    table.attrs["attributes"] = [name for name in every if name not in _PEOPLE]
    return table


def _people(path: Path, split: str) -> pd.DataFrame:
    with reading(path, "a MIAP box file"):
        raw = read_table(path)
        if column(raw, "ImageID").isna().any():
            raise DataError("a row has no ImageID.")
        genders = official(column(raw, "GenderPresentation"), [*_PRESENTATION, "unknown"])
        people = {
            "image": column(raw, "ImageID").astype(str).str.zfill(16),
            "gender": [_PRESENTATION.get(gender or "") for gender in genders],
            "age": official(column(raw, "AgePresentation"), [*_AGES, "unknown"]),
        }
        return pd.DataFrame(people).assign(split=split)


def _class_names(path: Path) -> dict[str, str]:
    """Display names by label. The header, which only newer files have, is one more harmless row."""
    with reading(path, "Open Images' class descriptions"):
        rows = csv.reader(io.StringIO(common.text_of(path)))
        return {row[0].strip(): row[1].strip() for row in rows if len(row) > 1}


def _boxed(path: Path, images: pd.Series, names: dict[str, str]) -> Iterable[tuple[str, str]]:
    """Each image, with the name of each object that is boxed in it."""
    with reading(path, "an Open Images box file"):
        boxes = _rows_of(path, set(images), {"LabelName": "string", "Confidence": "float64"})
        boxes = boxes[boxes["Confidence"] > 0]
        if boxes.empty:
            raise DataError("it has no box for any of MIAP's images.")
        if strange := sorted(set(boxes["LabelName"]) - names.keys()):
            raise DataError(f"the label {strange[0]!r} is not in the class descriptions.")
        return zip(boxes["ImageID"], boxes["LabelName"].map(names), strict=True)


def _rotations(path: Path, images: set[str]) -> dict[str, float]:
    with reading(path, "an Open Images file of image IDs"):
        angles = _rows_of(path, images, {"Rotation": "float64"}).set_index("ImageID")["Rotation"]
        if unlisted := sorted(images - set(angles.index)):
            raise DataError(f"it lacks {len(unlisted):,} of MIAP's images: {listing(unlisted, 1)}.")
        if strange := set(angles.dropna()) - set(_ANGLES):
            raise DataError(f"it has the Rotation {strange.pop()}; expected one of {_ANGLES}.")
        return dict(angles.items())


def _rows_of(path: Path, images: set[str], types: dict[str, str]) -> pd.DataFrame:
    """The images' rows of a large file, which is read a block at a time."""
    import pyarrow as pa
    import pyarrow.compute as pc
    from pyarrow import csv as arrow_csv

    types = {"ImageID": "string", **types}
    wanted = pa.array(list(images), pa.string())
    with arrow_csv.open_csv(
        path,
        arrow_csv.ReadOptions(block_size=_BLOCK_BYTES),
        arrow_csv.ParseOptions(newlines_in_values=True),  # a photo's title is free text
        arrow_csv.ConvertOptions(column_types=types, include_columns=list(types)),
    ) as blocks:
        kept = [block.filter(pc.is_in(block["ImageID"], wanted)) for block in blocks]
        return pa.Table.from_batches(kept, blocks.schema).to_pandas()
