"""COCO and Flickr8k, whose gender labels come from the words of their captions."""

from __future__ import annotations

import json
import re
from collections import defaultdict
from pathlib import Path
from typing import Any

import pandas as pd

from gapdecomp._typing import PathLike
from gapdecomp.datasets import common
from gapdecomp.datasets.common import GENDERS, locate, reading, set_group, sets_by, text_of
from gapdecomp.errors import DataError, quoted
from gapdecomp.inputs.files.tables import read_table
from gapdecomp.inputs.frames import column

_COCO = "COCO's train/val annotations (https://cocodataset.org/#download)"


def read_coco(folder: PathLike, *, demographics: PathLike | None = None) -> pd.DataFrame:
    """COCO (Lin et al. 2014), from ``annotations/instances_*.json`` and ``captions_*.json``.

    The 2017 files hold the same images, and are read only if 2014's are absent. The columns are
    ``id`` (such as ``val2014/COCO_val2014_000000000042.jpg``), ``image_id``, ``split``, the lists
    ``captions`` and ``objects``, a 0/1 column per object, and ``gender`` from the captions' words.
    With ``demographics``, Princeton's ``images_val2014.csv``, that gives ``gender`` and ``skin``.

    Examples
    --------
    >>> import gapdecomp
    >>> gapdecomp.datasets.read_coco("coco")["gender"].cat.categories.tolist()
    ['female', 'male']
    """
    (instances,) = locate(folder, ["instances_*2014.json", "instances_*.json"], source=_COCO)
    splits = [path.stem.removeprefix("instances_") for path in instances]
    captioned = locate(folder, *([f"captions_{split}.json"] for split in splits), source=_COCO)
    rows, objects = [], []
    names: dict[str, None] = {}
    for split, path, (captions_path, *_) in zip(splits, instances, captioned, strict=True):
        with reading(captions_path, "a COCO captions file"):
            captions = defaultdict(list)
            for note in _json(captions_path)["annotations"]:
                captions[int(note["image_id"])].append(note["caption"].strip())
        with reading(path, "a COCO instances file"):
            content = _json(path)
            kinds = {kind["id"]: kind["name"] for kind in content["categories"]}
            names |= dict.fromkeys(kinds.values())
            boxes = content["annotations"]
            found = sets_by((int(box["image_id"]), kinds[box["category_id"]]) for box in boxes)
            for image in content["images"]:
                number = int(image["id"])
                rows.append((f"{split}/{image['file_name']}", number, split, captions[number]))
                objects.append(found[number])
    table = pd.DataFrame(rows, columns=["id", "image_id", "split", "captions"])
    if demographics is None:
        set_group(table, "gender", map(_genders, table["captions"]), GENDERS)
    else:
        _add_demographics(table, demographics)
    return common.with_objects(table, objects, list(names))


def _genders(captions: list[str]) -> set[str]:
    used = set(re.findall(r"[a-z]+", " ".join(captions).lower()))
    return {gender for gender, words in common.GENDER_WORDS.items() if used & words}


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
            values = [str(value).lower() for value in column(people, f"bb_{name}")]
            said = sets_by(zip(ids, values, strict=True))
            labels = [set(levels) if "both" in said[i] else said[i] for i in table["image_id"]]
            set_group(table, name, labels, levels)


def read_flickr(folder: PathLike) -> pd.DataFrame:
    """Flickr8k (Hodosh et al. 2013), from ``Flickr8k.token.txt`` or ``captions.txt``.

    The columns are ``id`` (the file name), the list ``captions``, and ``gender`` from their words.

    Examples
    --------
    >>> import gapdecomp
    >>> gapdecomp.datasets.read_flickr("flickr8k").columns.tolist()
    ['id', 'captions', 'gender']
    """
    source = "Flickr8k_text.zip (https://hockenmaier.cs.illinois.edu/8k-pictures.html), unpack it"
    path = locate(folder, ["Flickr8k.token.txt", "captions.txt"], source=source)[0][0]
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
    set_group(table, "gender", map(_genders, table["captions"]), GENDERS)
    return table
