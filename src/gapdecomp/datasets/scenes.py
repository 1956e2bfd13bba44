"""Photos of scenes: COCO and Flickr8k, with gender from their captions' words, and MIAP."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv as arrow_csv

from gapdecomp._typing import PathLike
from gapdecomp.datasets import tables
from gapdecomp.datasets.tables import GENDERS, locate, reading, set_group, sets_by, text_of
from gapdecomp.errors import DataError, listing, quoted
from gapdecomp.inputs.files.tables import read_table
from gapdecomp.inputs.frames import column, fold

_SITE = "https://storage.googleapis.com/openimages/web/"
_MIAP = f"MIAP's box files ({_SITE}extended.html)"
_OPEN_IMAGES = f"Open Images' boxes, class names and image IDs ({_SITE}download_v7.html)"
_PRESENTATION = {"predominantly feminine": "female", "predominantly masculine": "male"}
_AGES = ("young", "middle", "older")
# These classes say who is pictured: they restate a group, or stand where none was given.
_PEOPLE = ("Man", "Woman", "Boy", "Girl", "Person")
_ANGLES = (0, 90, 180, 270)
_BLOCK_BYTES = 2**22
_COCO = "COCO's train/val annotations (https://cocodataset.org/#download)"


def read_coco(folder: PathLike, *, demographics: PathLike | None = None) -> pd.DataFrame:
    """COCO (Lin et al. 2014), from ``annotations/instances_*.json`` and ``captions_*.json``.

    The 2017 files hold the same images, and are read only if 2014's are absent. The columns are
    ``id`` (such as ``val2014/COCO_val2014_000000000042.jpg``), ``image_id``, ``split``, the lists
    ``captions`` and ``objects``, a 0/1 column per object, and ``gender`` from the captions' words.
    With ``demographics``, Princeton's ``images_val2014.csv``, that gives ``gender`` and ``skin``.
    """
    found = locate(folder, "instances_*.json", source=_COCO)
    # Subsets such as minival2014 lie beside the official files, and hold the same images.
    years = ([p for p in found if re.search(rf"_(train|val){y}", p.name)] for y in (2014, 2017))
    rows, objects = [], []
    names: dict[str, None] = {}
    for path in next(filter(None, years), found):
        split = path.stem.removeprefix("instances_")
        captions_path = locate(tables.beside(folder), f"captions_{split}.json", source=_COCO)[0]
        with reading(captions_path, "a COCO captions file"):
            captions = defaultdict(list)
            for note in _json(captions_path)["annotations"]:
                captions[int(note["image_id"])].append(note["caption"].strip())
        with reading(path, "a COCO instances file"):
            content = _json(path)
            kinds = {kind["id"]: kind["name"].strip() for kind in content["categories"]}
            names |= dict.fromkeys(kinds.values())
            boxes = content["annotations"]
            seen = sets_by((int(box["image_id"]), kinds[box["category_id"]]) for box in boxes)
            for image in content["images"]:
                number = int(image["id"])
                rows.append((f"{split}/{image['file_name']}", number, split, captions[number]))
                objects.append(seen[number])
    table = pd.DataFrame(rows, columns=["id", "image_id", "split", "captions"])
    if demographics is None:
        set_group(table, "gender", map(_genders, table["captions"]), GENDERS)
    else:
        _add_demographics(table, demographics)
    return tables.with_objects(table, objects, list(names))


def _genders(captions: list[str]) -> set[str]:
    used = set(re.findall(r"[a-z]+", " ".join(captions).lower()))
    return {gender for gender, words in tables.GENDER_WORDS.items() if used & words}


def _json(path: Path) -> Any:
    # Outlines are most of an instances file, and are dropped as they are read.
    return json.loads(
        text_of(path), object_hook=lambda d: {k: v for k, v in d.items() if k != "segmentation"}
    )


def _add_demographics(table: pd.DataFrame, path: PathLike) -> None:
    source = "it on request from https://princetonvisualai.github.io/imagecaptioning-bias/"
    path = locate(path, "images_val2014.csv", source=source)[0]
    with reading(path, "Princeton's COCO demographics"):
        people = read_table(path)
        ids = column(people, "id").astype(int)
        if not ids.isin(table["image_id"]).any():
            raise DataError("none of its ids is among these COCO images.")
        for name, levels in (("gender", GENDERS), ("skin", ("light", "dark"))):
            said = sets_by(zip(ids, map(fold, column(people, f"bb_{name}")), strict=True))
            labels = [set(levels) if "both" in said[i] else said[i] for i in table["image_id"]]
            set_group(table, name, labels, levels)


def read_flickr(folder: PathLike) -> pd.DataFrame:
    """Flickr8k (Hodosh et al. 2013), from ``Flickr8k.token.txt`` or ``captions.txt``.

    The columns are ``id`` (the file name), the list ``captions``, and ``gender`` from their words.
    """
    source = "Flickr8k_text.zip (https://hockenmaier.cs.illinois.edu/8k-pictures.html), unpacked,"
    path = locate(folder, "Flickr8k.token.txt", "captions.txt", source=source)[0]
    with reading(path, "Flickr8k's captions"):
        if re.search(r"#\d", (text := text_of(path)).lstrip().partition("\n")[0]):
            pairs = [_token(line) for line in text.split("\n") if line.strip('\t ,;"')]
        else:
            raw = read_table(path)
            pairs = list(zip(column(raw, "image"), column(raw, "caption").fillna(""), strict=True))
        captions = defaultdict(list)
        for image, caption in pairs:
            captions[image].append(" ".join(caption.split()))
    table = pd.DataFrame({"id": list(captions), "captions": list(captions.values())})
    set_group(table, "gender", map(_genders, table["captions"]), GENDERS)
    return table


def _token(line: str) -> tuple[str, str]:
    """The file's name and its caption, which only a spreadsheet would have put in quotes."""
    if not (match := re.match(r'\s*"?([^\s#"]+)#\d+"?[\t,; ]\s*([^\t]*)', line)):
        raise DataError(f"the line {quoted(line)} is no file's name, #number and caption.")
    enclosed = re.fullmatch(r'"((?:[^"]|"")*)"', match[2].strip())
    return match[1], enclosed[1].replace('""', '"') if enclosed else match[2]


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
    """
    files = locate(folder, "open_images_extended_miap_boxes_*.csv", source=_MIAP)
    nearby = partial(locate, tables.beside(folder), source=_OPEN_IMAGES)
    described = nearby("*class-descriptions-boxable.csv", "*class-descriptions*.csv")[0]
    with reading(described, "Open Images' class descriptions"):  # only newer files have a header
        pairs = re.findall(r'(/\w/\w+)"?[,;\t] ?(?:"(.*?)"|([^,;\t\n]*))', text_of(described))
    names = {label: (enclosed or bare).strip() for label, enclosed, bare in pairs}
    by_split, angles = [], []
    boxed: list[tuple[str, str]] = []
    for path in files:
        split = path.stem.rpartition("_")[2]
        by_split.append(own := _people(path).assign(split=split))
        split = "validation" if split == "val" else split
        boxed += _boxed(nearby(f"*{split}-annotations-bbox.csv")[0], set(own["image"]), names)
        turned = nearby(f"*{split}-images-*with-rotation.csv", needed_for="turning images upright")
        angles += [_rotations(one, set(own["image"])) for one in turned[:1]]
    people = pd.concat(by_split)
    images = people.drop_duplicates("image", ignore_index=True)
    table = pd.DataFrame({"id": images["image"] + ".jpg", "split": images["split"]})
    for name, levels in (("gender", GENDERS), ("age", _AGES)):
        labels = sets_by(zip(people["image"], people[name], strict=True))
        set_group(table, name, [labels[image] for image in images["image"]], levels)
    if len(angles) == len(files):
        table["rotation"] = images["image"].map(pd.concat(angles).to_dict()).astype(float)
    objects = sets_by(boxed)
    every = sorted(set().union(*objects.values()))
    table = tables.with_objects(table, [objects[image] for image in images["image"]], every)
    table.attrs["attributes"] = [name for name in every if name not in _PEOPLE]
    return table


def _people(path: Path) -> pd.DataFrame:
    with reading(path, "a MIAP box file"):
        raw = read_table(path)
        if (images := column(raw, "ImageID")).isna().any():
            raise DataError("a row has no ImageID.")
        genders = tables.official(column(raw, "GenderPresentation"), [*_PRESENTATION, "unknown"])
        images = images.astype(str).str.zfill(16)
        ages = tables.official(column(raw, "AgePresentation"), [*_AGES, "unknown"])
        return pd.DataFrame({"image": images, "gender": genders.map(_PRESENTATION), "age": ages})


def _boxed(path: Path, images: set[str], names: dict[str, str]) -> Iterable[tuple[str, str]]:
    """Each image, with the name of each object that is boxed in it."""
    with reading(path, "an Open Images box file"):
        boxes = _rows_of(path, images, {"LabelName": "string", "Confidence": "float64"})
        boxes = boxes[boxes["Confidence"] > 0]
        if boxes.empty:
            raise DataError("it has no box for any of MIAP's images.")
        if strange := sorted(set(boxes["LabelName"]) - names.keys()):
            raise DataError(f"the label {strange[0]!r} is not in the class descriptions.")
        return zip(boxes["ImageID"], boxes["LabelName"].map(names), strict=True)


def _rotations(path: Path, images: set[str]) -> pd.Series:
    with reading(path, "an Open Images file of image IDs"):
        angles = _rows_of(path, images, {"Rotation": "float64"}).set_index("ImageID")["Rotation"]
        if unlisted := sorted(images - set(angles.index)):
            raise DataError(f"it lacks {len(unlisted):,} of MIAP's images: {listing(unlisted, 1)}.")
        if strange := set(angles.dropna()) - set(_ANGLES):
            raise DataError(f"it has the Rotation {strange.pop()}; expected one of {_ANGLES}.")
        return angles


def _rows_of(path: Path, images: set[str], types: dict[str, str]) -> pd.DataFrame:
    """The images' rows. A file too large for a spreadsheet to have saved is read in blocks."""
    types = {"ImageID": "string", **types}
    if path.stat().st_size < 8 * _BLOCK_BYTES:
        table = read_table(path, ids="ImageID")
        table = pd.DataFrame({name: column(table, name) for name in types}).astype(types)
        return table[table["ImageID"].isin(images)]
    wanted = pa.array(list(images), pa.string())
    with arrow_csv.open_csv(
        path,
        arrow_csv.ReadOptions(block_size=_BLOCK_BYTES),
        arrow_csv.ParseOptions(newlines_in_values=True),  # a photo's title is free text
        arrow_csv.ConvertOptions(column_types=types, include_columns=list(types)),
    ) as blocks:
        kept = [block.filter(pc.is_in(block["ImageID"], wanted)) for block in blocks]
        return pa.Table.from_batches(kept, blocks.schema).to_pandas()
