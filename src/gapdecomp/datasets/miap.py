"""MIAP's people, joined to Open Images' boxes."""

from __future__ import annotations

import csv
import io
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import pandas as pd

from gapdecomp._typing import PathLike
from gapdecomp.datasets.common import (
    GENDERS,
    locate,
    official,
    reading,
    set_group,
    text_of,
    with_objects,
)
from gapdecomp.errors import DataError
from gapdecomp.inputs.files.tables import read_table
from gapdecomp.inputs.frames import column

_SITE = "https://storage.googleapis.com/openimages/web/"
_PRESENTATION = {"predominantly feminine": "female", "predominantly masculine": "male"}
_AGES = ("young", "middle", "older")
_BLOCK_BYTES = 2**22


def read_miap(folder: PathLike) -> pd.DataFrame:
    """MIAP (Schumann et al. 2021) with the Open Images box labels of its images.

    ``folder`` holds any of ``open_images_extended_miap_boxes_{train,val,test}.csv``, the matching
    ``*-annotations-bbox.csv`` (which is streamed), and ``class-descriptions-boxable.csv``.

    Columns: ``id`` (``<ImageID>.jpg``), ``split``, the list ``objects``, a 0/1 column per object,
    ``gender`` (female, male: MIAP's feminine and masculine presentation) and ``age`` (young,
    middle, older). Each group is missing unless the image's people have exactly one known value of
    it.
    """
    files = locate(
        folder,
        "open_images_extended_miap_boxes_*.csv",
        source=f"MIAP's box files ({_SITE}extended.html)",
    )
    source = f"Open Images' boxes and class names ({_SITE}download_v7.html)"
    patterns = ("*class-descriptions-boxable.csv", "*class-descriptions*.csv")
    names = _class_names(locate(folder, *patterns, source=source)[0])
    splits = {}
    genders = defaultdict(set)
    ages = defaultdict(set)
    objects: dict[str, set[str]] = defaultdict(set)
    for path in files:
        split = path.stem.rpartition("_")[2]
        spelt = "validation" if split == "val" else split
        boxes = locate(folder, f"*{spelt}-annotations-bbox.csv", source=source)[0]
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
    return with_objects(
        table, [objects[image] for image in splits], sorted(set().union(*objects.values()))
    )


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
    import pyarrow as pa
    import pyarrow.compute as pc
    from pyarrow import csv as arrow_csv

    types = {"ImageID": pa.string(), "LabelName": pa.string(), "Confidence": pa.float64()}
    options = arrow_csv.ConvertOptions(column_types=types, include_columns=list(types))
    wanted = pa.array(images, pa.string())
    with arrow_csv.open_csv(
        path, arrow_csv.ReadOptions(block_size=_BLOCK_BYTES), convert_options=options
    ) as blocks:
        for block in blocks:
            kept = block.filter(
                pc.and_(pc.is_in(block["ImageID"], wanted), pc.greater(block["Confidence"], 0))
            )
            yield from zip(kept["ImageID"].to_pylist(), kept["LabelName"].to_pylist(), strict=True)
