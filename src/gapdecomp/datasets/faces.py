"""CelebA, UTKFace and FairFace. Their group labels are perceived, not self-reported."""

from __future__ import annotations

import io
import re
from pathlib import Path

import numpy as np
import pandas as pd

from gapdecomp._typing import PathLike
from gapdecomp.datasets import common
from gapdecomp.datasets.common import GENDERS, locate, reading, search, set_group, text_of
from gapdecomp.diagnostics import issue
from gapdecomp.errors import DataError
from gapdecomp.inputs import coding
from gapdecomp.inputs.files.tables import read_table
from gapdecomp.inputs.frames import column

_CELEBA = "CelebA's annotations (https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html)"
_UTK_RACES = ("White", "Black", "Asian", "Indian", "Other")
_FAIRFACE_RACES = (
    *("White", "Black", "East Asian", "Indian"),
    *("Latino_Hispanic", "Middle Eastern", "Southeast Asian"),
)
_FAIRFACE_AGES = ("0-2", "3-9", *(f"{ten}0-{ten}9" for ten in range(1, 7)), "more than 70")


def read_celeba(folder: PathLike) -> pd.DataFrame:
    """CelebA (Liu, Luo, Wang and Tang 2015), from ``list_attr_celeba.txt`` or its CSV form.

    The columns are ``id`` (the file name), the 40 attributes as 0/1, the categoricals ``gender``
    (female, male) and ``age`` (young, old), and ``identity`` if there is an
    ``identity_CelebA.txt``. ``attrs["attributes"]`` names the 38 other than ``Male`` and ``Young``.

    Examples
    --------
    >>> import gapdecomp
    >>> gapdecomp.datasets.read_celeba("celeba").columns[-3:].tolist()
    ['gender', 'age', 'identity']
    """
    path = locate(folder, ["list_attr_celeba.txt", "list_attr_celeba.csv"], source=_CELEBA)[0][0]
    with reading(path, "CelebA's attribute file"):
        if path.suffix == ".csv":
            raw = read_table(path)
            raw = raw.set_index(raw.select_dtypes(exclude=["number", "bool"]).columns[0])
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
        with reading(found[0], "CelebA's identity file"):
            pairs = re.findall(r'([^\s,;"]+\.\w+)[\s,;"]+(\d+)', text_of(found[0]))
            table["identity"] = table["id"].map({name: int(person) for name, person in pairs})
            if (unlisted := table["identity"].isna()).any():
                raise DataError(f"it has no identity for {table['id'][unlisted].iloc[0]!r}.")
    else:
        issue([common.missed(["identity_CelebA.txt"], "clustering by person", _CELEBA, folder)])
    return common.check_unique(table, path)


def read_utkface(folder: PathLike) -> pd.DataFrame:
    """UTKFace (Zhang, Song and Qi 2017), from its images' names.

    The images are in ``folder``, or in its ``UTKFace/``. The columns are ``id`` (the file name),
    ``age``, ``gender`` and ``race``. A name that lacks one of its fields does not say which, so its
    gender and race are missing.

    Examples
    --------
    >>> import gapdecomp
    >>> gapdecomp.datasets.read_utkface("utkface").columns.tolist()
    ['id', 'age', 'gender', 'race']
    """
    source = "UTKFace's aligned and cropped faces (https://susanqq.github.io/UTKFace/)"
    inner = Path(folder) / "UTKFace"
    (paths,) = locate(inner if inner.is_dir() else folder, ["*_*.[jJ][pP][gG]"], source=source)
    pattern = r"^(?P<age>\d{1,3})_(?:(?P<gender>[01])_(?P<race>[0-4])_)?"
    names = pd.Series([path.name for path in paths])
    fields = names.str.extract(pattern)
    table = pd.DataFrame({"id": names, "age": pd.to_numeric(fields["age"])})
    set_group(table, "gender", fields["gender"].map({"0": "male", "1": "female"}), GENDERS)
    races = dict(zip("01234", _UTK_RACES, strict=True))
    set_group(table, "race", fields["race"].map(races), _UTK_RACES)
    return common.check_unique(table, folder)


def read_fairface(folder: PathLike) -> pd.DataFrame:
    """FairFace (Kärkkäinen and Joo 2021), from ``fairface_label_train.csv`` and ``..._val.csv``.

    ``folder`` may also be one label file. The columns are ``id`` (such as ``val/1.jpg``),
    ``split``, ``age``, ``gender``, ``race`` and ``service_test``. Ages that a spreadsheet turned
    into dates are restored.

    Examples
    --------
    >>> import gapdecomp
    >>> gapdecomp.datasets.read_fairface("fairface")["race"].cat.categories[:3].tolist()
    ['White', 'Black', 'East Asian']
    """
    paths = search(folder, "fairface_label_train.csv") + search(folder, "fairface_label_val.csv")
    if Path(folder).is_file():
        paths = [Path(folder)]
    source = "FairFace's labels (https://github.com/joojs/fairface)"
    parts = []
    for path in paths or locate(folder, ["fairface_label_*.csv"], source=source)[0]:
        with reading(path, "a FairFace label file"):
            raw = read_table(path)
            names = {"id": "file", "age": "age", "gender": "gender", "race": "race"}
            part = pd.DataFrame({ours: column(raw, theirs) for ours, theirs in names.items()})
            part["age"] = part["age"].map(_age_band, na_action="ignore")
            if "service_test" in raw:
                part["service_test"] = coding.binary(raw["service_test"]) == 1
        parts.append(part)
    table = pd.concat(parts, ignore_index=True)
    table.insert(1, "split", table["id"].str.partition("/")[0])
    for name, levels in (("age", _FAIRFACE_AGES), ("gender", GENDERS), ("race", _FAIRFACE_RACES)):
        set_group(table, name, common.official(table[name], levels), levels)
    return common.check_unique(table, folder)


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
