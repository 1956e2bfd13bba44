"""MIAP's people, joined to Open Images' boxes."""

from __future__ import annotations

import csv
import io
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pandas as pd

from gapdecomp._typing import PathLike
from gapdecomp.datasets.common import (
    GENDERS,
    locate,
    locate_each,
    official,
    reading,
    search,
    set_group,
    text_of,
    with_objects,
)
from gapdecomp.errors import DataError, GapDecompWarning
from gapdecomp.inputs.files.tables import read_table
from gapdecomp.inputs.frames import column

_SITE = "https://storage.googleapis.com/openimages/web/"
_PRESENTATION = {"predominantly feminine": "female", "predominantly masculine": "male"}
_AGES = ("young", "middle", "older")
# These classes say who is pictured: they restate a group, or stand where none was given.
_PEOPLE = ("Man", "Woman", "Boy", "Girl", "Person")
_ANGLES = (0, 90, 180, 270)
_BLOCK_BYTES = 2**22


def read_miap(folder: PathLike) -> pd.DataFrame:
    """MIAP (Schumann et al. 2021) with the Open Images box labels of its images.

    Parameters
    ----------
    folder : path
        It holds any of ``open_images_extended_miap_boxes_{train,val,test}.csv``, the matching
        ``*-annotations-bbox.csv`` (which is streamed), and ``class-descriptions-boxable.csv``.

    Returns
    -------
    DataFrame
        ``id`` (``<ImageID>.jpg``), ``split``, the list ``objects``, a 0/1 column per object,
        ``gender`` (female, male: MIAP's feminine and masculine presentation) and ``age`` (young,
        middle, older). Each group is missing unless the image's people have exactly one known value
        of it. ``attrs["attributes"]`` names the objects other than Man, Woman, Boy, Girl and
        Person.

        With each split's ``*-with-rotation.csv`` there is also ``rotation``: the degrees
        counterclockwise that turn the stored pixels upright, missing where Open Images does not
        know.

    Raises
    ------
    DataError
        If a file is missing or not in the official layout. The message says what to download.

    Examples
    --------
    >>> import gapdecomp
    >>> gapdecomp.datasets.read_miap("miap")["age"].cat.categories.tolist()
    ['young', 'middle', 'older']
    """
    files = locate(
        folder,
        "open_images_extended_miap_boxes_*.csv",
        source=f"MIAP's box files ({_SITE}extended.html)",
    )
    source = f"Open Images' boxes and class names ({_SITE}download_v7.html)"
    patterns = ("*class-descriptions-boxable.csv", "*class-descriptions*.csv")
    files_by_split = {path.stem.rpartition("_")[2]: path for path in files}
    box_patterns = [[f"*{_spelt(split)}-annotations-bbox.csv"] for split in files_by_split]
    classes, *box_files = locate_each(folder, [patterns, *box_patterns], source=source)
    names = _class_names(classes)
    splits = {}
    genders = defaultdict(set)
    ages = defaultdict(set)
    objects: dict[str, set[str]] = defaultdict(set)
    for (split, path), boxes in zip(files_by_split.items(), box_files, strict=True):
        for image, gender, age in _people(path):
            splits[image] = split
            genders[image].add(gender)
            ages[image].add(age)
        wanted = [image for image in splits if splits[image] == split]
        for image, found in _objects(boxes, wanted, names, path).items():
            objects[image] |= found
    table = pd.DataFrame(
        {"id": [f"{image}.jpg" for image in splits], "split": list(splits.values())}
    )
    set_group(table, "gender", [genders[image] for image in splits], GENDERS)
    set_group(table, "age", [ages[image] for image in splits], _AGES)
    _add_rotation(table, folder)
    table = with_objects(
        table, [objects[image] for image in splits], sorted(set().union(*objects.values()))
    )
    table.attrs["attributes"] = [name for name in table.attrs["attributes"] if name not in _PEOPLE]
    return table


def _spelt(split: str) -> str:
    """Open Images' name for one of MIAP's splits."""
    return "validation" if split == "val" else split


def _add_rotation(table: pd.DataFrame, folder: PathLike) -> None:
    patterns = {s: f"*{_spelt(s)}-images-*with-rotation.csv" for s in table["split"].unique()}
    files = {split: search(folder, pattern) for split, pattern in patterns.items()}
    if missing := [patterns[split] for split, found in files.items() if not found]:
        message = (
            f"Found no {' and no '.join(missing)}, so sideways images cannot be turned upright. "
            f"Download Open Images' image IDs ({_SITE}download_v7.html) into {folder}."
        )
        warnings.warn(message, GapDecompWarning, stacklevel=3)
        return
    images = table["id"].str.removesuffix(".jpg")
    angles: dict[str, float | None] = {}
    for split, found in files.items():
        angles |= _rotations(found[0], images[table["split"] == split].tolist())
    table["rotation"] = images.map(angles).astype(float)


def _rotations(path: Path, images: list[str]) -> dict[str, float | None]:
    angles: dict[str, float | None] = {}
    with reading(path, "an Open Images file of image IDs"):
        for block in _rows_of(path, images, {"Rotation": "float64"}):
            angles.update(zip(block["ImageID"], block["Rotation"], strict=True))
        if unlisted := [image for image in images if image not in angles]:
            raise DataError(f"it lacks {len(unlisted):,} of MIAP's images, such as {unlisted[0]}.")
        if strange := set(angles.values()) - {None, *_ANGLES}:
            raise DataError(f"it has the Rotation {strange.pop()}; expected one of {_ANGLES}.")
    return angles


def _people(path: Path) -> list[tuple[str, str | None, str | None]]:
    """Each person's image, gender and age."""
    with reading(path, "a MIAP box file"):
        people = read_table(path)
        if column(people, "ImageID").isna().any():
            raise DataError("a row has no ImageID.")
        genders = official(column(people, "GenderPresentation"), [*_PRESENTATION, "unknown"])
        ages = official(column(people, "AgePresentation"), [*_AGES, "unknown"])
        return [
            (str(image).zfill(16), _PRESENTATION.get(gender or "unknown"), age)
            for image, gender, age in zip(people["ImageID"], genders, ages, strict=True)
        ]


def _objects(
    path: Path, images: list[str], names: dict[str, str], listed_in: Path
) -> dict[str, set[str]]:
    """The names of the objects boxed in each of the images."""
    objects = defaultdict(set)
    with reading(path, "an Open Images box file"):
        for image, label in _boxes(path, images):
            if label not in names:
                raise DataError(f"the label {label!r} is not in the class descriptions.")
            objects[image].add(names[label])
        if not objects:
            raise DataError(f"it has no box for any image of {listed_in.name}.")
    return objects


def _class_names(path: Path) -> dict[str, str]:
    """Display names by label. The header, which only newer files have, is one more harmless row."""
    with reading(path, "Open Images' class descriptions"):
        rows = [row for row in csv.reader(io.StringIO(text_of(path))) if len(row) > 1]
        return {label.strip(): name.strip() for label, name, *_ in rows}


def _boxes(path: Path, images: list[str]) -> Iterator[tuple[str, str]]:
    for block in _rows_of(path, images, {"LabelName": "string", "Confidence": "float64"}):
        for image, label, confidence in zip(
            block["ImageID"], block["LabelName"], block["Confidence"], strict=True
        ):
            if confidence and confidence > 0:
                yield image, label


def _rows_of(path: Path, images: list[str], types: dict[str, str]) -> Iterator[dict[str, Any]]:
    """The images' rows of a large file, a block at a time, as lists by column."""
    import pyarrow as pa
    import pyarrow.compute as pc
    from pyarrow import csv as arrow_csv

    types = {"ImageID": "string", **types}
    wanted = pa.array(images, pa.string())
    with arrow_csv.open_csv(
        path,
        arrow_csv.ReadOptions(block_size=_BLOCK_BYTES),
        arrow_csv.ParseOptions(newlines_in_values=True),  # a photo's title is free text
        arrow_csv.ConvertOptions(column_types=types, include_columns=list(types)),
    ) as blocks:
        for block in blocks:
            yield block.filter(pc.is_in(block["ImageID"], wanted)).to_pydict()
