"""CelebA, UTKFace and FairFace. Their group labels are perceived, not self-reported."""

from __future__ import annotations

import io
import re
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from gapdecomp._typing import PathLike
from gapdecomp.datasets.common import (
    GENDERS,
    check_unique,
    locate,
    official,
    reading,
    search,
    set_group,
    text_of,
)
from gapdecomp.errors import DataError, GapDecompWarning
from gapdecomp.inputs import coding
from gapdecomp.inputs.files.tables import read_table
from gapdecomp.inputs.frames import column

_CELEBA = "CelebA's annotations (https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html)"
_UTK_GENDERS = ("male", "female")
_UTK_RACES = ("White", "Black", "Asian", "Indian", "Other")
_FAIRFACE_RACES = (
    "White",
    "Black",
    "East Asian",
    "Indian",
    "Latino_Hispanic",
    "Middle Eastern",
    "Southeast Asian",
)
_FAIRFACE_AGES = (
    "0-2",
    "3-9",
    "10-19",
    "20-29",
    "30-39",
    "40-49",
    "50-59",
    "60-69",
    "more than 70",
)


def read_celeba(folder: PathLike) -> pd.DataFrame:
    """CelebA (Liu, Luo, Wang and Tang 2015), from ``list_attr_celeba.txt`` or its CSV form.

    Parameters
    ----------
    folder : path
        The files may also lie one folder below it.

    Returns
    -------
    DataFrame
        ``id`` (the file name), the 40 attributes as 0/1, the categoricals ``gender`` (female, male)
        and ``age`` (young, old), and ``identity`` if there is an ``identity_CelebA.txt``.
        ``attrs["attributes"]`` names the 38 attributes other than ``Male`` and ``Young``.

    Raises
    ------
    DataError
        If a file is missing or not in the official layout. The message says what to download.

    Examples
    --------
    >>> import gapdecomp
    >>> gapdecomp.datasets.read_celeba("celeba").columns[-3:].tolist()
    ['gender', 'age', 'identity']
    """
    path = locate(folder, "list_attr_celeba.txt", "list_attr_celeba.csv", source=_CELEBA)[0]
    with reading(path, "CelebA's attribute file"):
        if path.suffix == ".csv":
            raw = read_table(path)
            raw = raw.set_index(
                next(name for name in [*raw, None] if raw[name].dtype.kind not in "iufb")
            )
        else:
            count, _, body = text_of(path).lstrip().partition("\n")
            raw = pd.read_csv(io.StringIO(body), sep=r"\s+")
            if len(raw) != int(count):
                raise DataError(f"it should list {int(count):,} images, but lists {len(raw):,}.")
        table = pd.DataFrame({name: coding.binary(raw[name]) for name in raw})
        if table.isna().any(axis=None):
            raise DataError(f"the row of {raw.index[table.isna().any(axis=1)][0]!r} is incomplete.")
        table = table.astype(np.int8)
        table.attrs["attributes"] = [name for name in table if name not in ("Male", "Young")]
        table.insert(0, "id", raw.index.astype(str))
        table["gender"] = pd.Categorical.from_codes(column(table, "Male"), GENDERS)
        table["age"] = pd.Categorical.from_codes(1 - column(table, "Young"), ["young", "old"])
    if found := search(folder, "identity_CelebA.txt", "identity_CelebA.csv"):
        people = found[0]
        with reading(people, "CelebA's identity file"):
            pairs = re.findall(r'([^\s,;"]+\.\w+)[\s,;"]+(\d+)', text_of(people))
            table["identity"] = table["id"].map({name: int(person) for name, person in pairs})
            if (unlisted := table["identity"].isna()).any():
                raise DataError(f"it has no identity for {table['id'][unlisted].iloc[0]!r}.")
    if "identity" not in table:
        message = (
            f"Found no identity_CelebA.txt, which clustering by person needs. Download {_CELEBA} "
            f"into {folder}."
        )
        warnings.warn(message, GapDecompWarning, stacklevel=2)
    return check_unique(table, path)


def read_utkface(folder: PathLike) -> pd.DataFrame:
    """UTKFace (Zhang, Song and Qi 2017), from its images' names.

    Parameters
    ----------
    folder : path
        The images are in it, or in its ``UTKFace/``.

    Returns
    -------
    DataFrame
        ``id`` (the file name), ``age``, ``gender`` and ``race``. A name that lacks one of its
        fields does not say which, so its gender and race are missing.

    Raises
    ------
    DataError
        If there are no such images, or a name repeats.

    Examples
    --------
    >>> import gapdecomp
    >>> gapdecomp.datasets.read_utkface("utkface").columns.tolist()
    ['id', 'age', 'gender', 'race']
    """
    source = "UTKFace's aligned and cropped faces (https://susanqq.github.io/UTKFace/)"
    inner = Path(folder) / "UTKFace"
    paths = locate(inner if inner.is_dir() else folder, "*_*.[jJ][pP][gG]", source=source)
    pattern = r"(?P<age>\d{1,3})_(?:(?P<gender>[01])_(?P<race>[0-4])_)?"
    fields = [re.match(pattern, path.name) for path in paths]
    table = pd.DataFrame(
        {"id": [p.name for p in paths], "age": [int(m["age"]) if m else np.nan for m in fields]}
    )
    for name, by_code, levels in (
        ("gender", _UTK_GENDERS, GENDERS),
        ("race", _UTK_RACES, _UTK_RACES),
    ):
        labels = [by_code[int(m[name])] if m and m[name] else None for m in fields]
        set_group(table, name, labels, levels)
    return check_unique(table, folder)


def read_fairface(folder: PathLike) -> pd.DataFrame:
    """FairFace (Kärkkäinen and Joo 2021), from ``fairface_label_train.csv`` and ``..._val.csv``.

    Parameters
    ----------
    folder : path
        It may also be one label file.

    Returns
    -------
    DataFrame
        ``id`` (such as ``val/1.jpg``), ``split``, ``age``, ``gender``, ``race`` and
        ``service_test``. Ages that a spreadsheet turned into dates are restored.

    Raises
    ------
    DataError
        If a file is missing or not in the official layout. The message says what to download.

    Examples
    --------
    >>> import gapdecomp
    >>> gapdecomp.datasets.read_fairface("fairface")["race"].cat.categories[:3].tolist()
    ['White', 'Black', 'East Asian']
    """
    paths = (
        [Path(folder)]
        if Path(folder).is_file()
        else search(folder, "fairface_label_train.csv") + search(folder, "fairface_label_val.csv")
    )
    source = "FairFace's labels (https://github.com/joojs/fairface)"
    parts = []
    for path in paths or locate(folder, "fairface_label_*.csv", source=source):
        with reading(path, "a FairFace label file"):
            raw = read_table(path)
            part = pd.DataFrame(
                {name: column(raw, name) for name in ("file", "age", "gender", "race")}
            )
            part["age"] = part["age"].map(_age_band, na_action="ignore")
            if "service_test" in raw:
                part["service_test"] = coding.binary(raw["service_test"]) == 1
        parts.append(part)
    table = pd.concat(parts, ignore_index=True).rename(columns={"file": "id"})
    table.insert(1, "split", table["id"].str.partition("/")[0])
    for name, levels in (("age", _FAIRFACE_AGES), ("gender", GENDERS), ("race", _FAIRFACE_RACES)):
        set_group(table, name, official(table[name], levels), levels)
    return check_unique(table, folder)


def _age_band(value: object) -> str:
    """Only 3-9 and 10-19 can pass for dates, whatever the spreadsheet's language."""
    text = " ".join(str(value).split())
    if text in _FAIRFACE_AGES:
        return text
    numbers = {int(digits) for digits in re.findall(r"\d+", text)}
    if re.search(r"(?i)o[ck]t|ott|out", text) or 10 in numbers:
        return "10-19"
    if re.search(r"(?i)m[aä]r|mrz|sep|set", text) or {3, 9} <= numbers:
        return "3-9"
    raise DataError(f"{text!r} is not one of FairFace's age bands.")
