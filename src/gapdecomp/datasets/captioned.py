"""COCO and Flickr8k, whose gender labels come from the words of their captions."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import pandas as pd

from gapdecomp._typing import PathLike
from gapdecomp.datasets.common import (
    GENDERS,
    caption_genders,
    locate,
    locate_each,
    reading,
    set_group,
    text_of,
    with_objects,
)
from gapdecomp.errors import DataError, quoted
from gapdecomp.inputs.files.tables import read_table
from gapdecomp.inputs.frames import column

_COCO = "COCO's train/val annotations (https://cocodataset.org/#download)"


def read_coco(folder: PathLike, *, demographics: PathLike | None = None) -> pd.DataFrame:
    """COCO (Lin et al. 2014), from ``annotations/instances_*.json`` and ``captions_*.json``.

    The 2017 files hold the same images, and are read only if 2014's are absent.

    Parameters
    ----------
    folder : path
        The files may also lie one folder below it.
    demographics : path, optional
        Princeton's ``images_val2014.csv``, which gives ``gender`` and ``skin``. Without it, gender
        comes from the captions' words.

    Returns
    -------
    DataFrame
        ``id`` (such as ``val2014/COCO_val2014_000000000042.jpg``), ``image_id``, ``split``, the
        lists ``captions`` and ``objects``, a 0/1 column per object, and ``gender``.

    Raises
    ------
    DataError
        If a file is missing or not in the official layout. The message says what to download.

    Examples
    --------
    >>> import gapdecomp
    >>> gapdecomp.datasets.read_coco("coco")["gender"].cat.categories.tolist()
    ['female', 'male']
    """
    rows = []
    objects = []
    names: dict[str, None] = {}
    instances = locate(folder, "instances_*2014.json", "instances_*.json", source=_COCO)
    splits = {path.stem.removeprefix("instances_"): path for path in instances}
    wanted = [[f"captions_{split}.json"] for split in splits]
    captioned = locate_each(folder, wanted, source=_COCO)
    for (split, path), captions_path in zip(splits.items(), captioned, strict=True):
        with reading(captions_path, "a COCO captions file"):
            captions = defaultdict(list)
            for note in _json(captions_path)["annotations"]:
                captions[int(note["image_id"])].append(note["caption"].strip())
        with reading(path, "a COCO instances file"):
            content = _json(path)
            found = defaultdict(set)
            categories = {category["id"]: category["name"] for category in content["categories"]}
            names |= dict.fromkeys(categories.values())
            for note in content["annotations"]:
                found[int(note["image_id"])].add(categories[note["category_id"]])
            for image in content["images"]:
                key = f"{split}/{image['file_name']}"
                number = int(image["id"])
                rows.append((key, number, split, captions[number]))
                objects.append(found[number])
    table = pd.DataFrame(rows, columns=["id", "image_id", "split", "captions"])
    if demographics is None:
        set_group(table, "gender", map(caption_genders, table["captions"]), GENDERS)
    else:
        _add_demographics(table, demographics)
    return with_objects(table, objects, list(names))


def _json(path: Path) -> Any:
    # Outlines are most of an instances file, and are dropped as they are read.
    return json.loads(
        text_of(path), object_hook=lambda d: {k: v for k, v in d.items() if k != "segmentation"}
    )


def _add_demographics(table: pd.DataFrame, path: PathLike) -> None:
    if not Path(path).is_file():
        raise DataError(
            f"Found no {path}. Request images_val2014.csv from "
            "https://princetonvisualai.github.io/imagecaptioning-bias/ and pass its path."
        )
    with reading(path, "Princeton's COCO demographics"):
        people = read_table(path)
        ids = column(people, "id").astype(int)
        if not ids.isin(table["image_id"]).any():
            raise DataError("none of its ids is among these COCO images.")
        for name, levels in (("gender", GENDERS), ("skin", ("light", "dark"))):
            labels: dict[int, set[str]] = defaultdict(set)
            for key, value in zip(ids, column(people, f"bb_{name}"), strict=True):
                labels[key] |= set(levels) if str(value).lower() == "both" else {str(value).lower()}
            set_group(table, name, [labels[key] for key in table["image_id"]], levels)


def read_flickr(folder: PathLike) -> pd.DataFrame:
    """Flickr8k (Hodosh et al. 2013), from ``Flickr8k.token.txt`` or ``captions.txt``.

    Parameters
    ----------
    folder : path
        The files may also lie one folder below it.

    Returns
    -------
    DataFrame
        ``id`` (the file name), the list ``captions``, and ``gender`` from their words.

    Raises
    ------
    DataError
        If a file is missing or not in the official layout. The message says what to download.

    Examples
    --------
    >>> import gapdecomp
    >>> gapdecomp.datasets.read_flickr("flickr8k").columns.tolist()
    ['id', 'captions', 'gender']
    """
    source = "Flickr8k_text.zip (https://hockenmaier.cs.illinois.edu/8k-pictures.html), unpack it"
    path = locate(folder, "Flickr8k.token.txt", "captions.txt", source=source)[0]
    captions = defaultdict(list)
    with reading(path, "Flickr8k's captions"):
        for number, line in enumerate(text_of(path).split("\n"), start=1):
            if match := re.fullmatch(r'\s*"?([^\s,;#"]+\.[^\s,;#"]+)(?:#\d+)?"?[\t,; ](.*)', line):
                image, rest = match.groups()
                field, _, _ = rest.strip("\t ").partition("\t")
                caption = " ".join(field.split())
                enclosed = re.fullmatch(r'"((?:[^"]|"")*)"', caption)
                captions[image].append(enclosed[1].replace('""', '"') if enclosed else caption)
            elif line.strip() and line.strip() != "image,caption":
                raise DataError(
                    f"line {number} is not an image's name and a caption: {quoted(line)}."
                )
        if not captions:
            raise DataError("it holds no captions.")
    table = pd.DataFrame({"id": list(captions), "captions": list(captions.values())})
    set_group(table, "gender", map(caption_genders, table["captions"]), GENDERS)
    return table
