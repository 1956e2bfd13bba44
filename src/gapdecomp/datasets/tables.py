"""Readers of the data sets that come as tables, and what all the readers share."""

import io
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import PathLike
from gapdecomp.diagnostics import issue, warning
from gapdecomp.errors import DataError, GapDecompError, GapDecompWarning, cause, listing
from gapdecomp.inputs import coding
from gapdecomp.inputs.files.content import decode, read_bytes
from gapdecomp.inputs.files.tables import read_table
from gapdecomp.inputs.frames import column, fold, has_column

GENDERS = ("female", "male")
# Model-written lists. They say how a caption's writer described a person, nothing more.
_WORDS = {
    "female": """woman women female females girl girls lady ladies she her hers herself mother mom
        wife daughter sister grandmother bride girlfriend businesswoman""",
    "male": """man men male males boy boys guy guys gentleman gentlemen he him his himself father
        dad husband son brother grandfather groom boyfriend businessman""",
}
GENDER_WORDS = {gender: frozenset(words.split()) for gender, words in _WORDS.items()}


def search(folder: PathLike, *patterns: str) -> list[Path]:
    """The files that match the first pattern to match any, in the folder or just below it."""
    for pattern, depth in product(patterns, ("", "*/")):
        if found := sorted(p for p in Path(folder).glob(depth + pattern) if p.name[0] != "."):
            return found
    return []


def locate(place: PathLike, *patterns: str, source: str, needed_for: str = "") -> list[Path]:
    """``place`` if it is a file, or else ``search`` there. Without any, say what to download.

    That is only a warning for files that are ``needed_for`` just one thing.
    """
    found = [Path(place)] if Path(place).is_file() else search(place, *patterns)
    if not found:
        use = needed_for and f", which {needed_for} needs"
        lack = f"Found no {patterns[0]} in {place}{use}. Download {source} into {place}."
        if not needed_for:
            raise DataError(lack)
        issue([warning(GapDecompWarning, "optional_files", "{lack}", lack=lack)])
    return found


def beside(place: PathLike) -> Path:
    """The folder to search for the other files."""
    return Path(place).parent if Path(place).is_file() else Path(place)


@contextmanager
def reading(path: PathLike, expected: str) -> Iterator[None]:
    """Name the file when it turns out not to have the official layout."""
    try:
        yield
    except GapDecompError as error:
        raise error if str(path) in str(error) else type(error)(f"{path}: {error}") from None
    except (ValueError, LookupError, TypeError, AttributeError, OSError) as error:
        raise DataError(f"{path} is not {expected} ({cause(repr(error))}).") from error


def text_of(path: PathLike) -> str:
    return decode(read_bytes(path))


def sets_by(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, set[Any]]:
    """Each key's values. A key that is absent has none."""
    sets = defaultdict(set)
    for key, value in pairs:
        sets[key].add(value)
    return sets


def official(values: pd.Series, levels: Sequence[str]) -> pd.Series:
    """Labels in their official spelling. One that the data set does not have is an error."""
    spelling = {fold(level.replace("_", " ")): level for level in levels}
    found = {v: spelling.get(fold(str(v).replace("_", " "))) for v in values.dropna().unique()}
    if strange := [value for value, level in found.items() if level is None]:
        raise DataError(f"{values.name!r} has {listing(strange)}, not {listing(levels, 9)}.")
    return values.map(found)


def set_group(table: pd.DataFrame, name: str, values: Iterable[Any], levels: Sequence[str]) -> None:
    """Add a categorical from each image's label or set of labels; count the mixed and unknown."""
    known = [(v if isinstance(v, set) else {v}) & set(levels) for v in values]
    table[name] = pd.Categorical([next(iter(v)) if len(v) == 1 else None for v in known], levels)
    counts = {"mixed": sum(len(v) > 1 for v in known), "unknown": sum(not v for v in known)}
    table.attrs["missing"] = {**table.attrs.get("missing", {}), name: counts}


def with_objects(table: pd.DataFrame, objects: list[set[str]], names: list[str]) -> pd.DataFrame:
    """Add the list ``objects`` and a 0/1 column per object, named in ``attrs["attributes"]``."""
    position = {name: j for j, name in enumerate(names)}
    present = np.zeros((len(table), len(names)), dtype=np.int8)
    for row, found in zip(present, objects, strict=True):
        row[[position[name] for name in found]] = 1
    listed = table.assign(objects=[sorted(found) for found in objects])
    out = pd.concat([listed, pd.DataFrame(present, table.index, list(names))], axis=1)
    out.attrs = {**table.attrs, "attributes": list(names)}
    return out


def check_unique(table: pd.DataFrame, where: PathLike) -> pd.DataFrame:
    if len(repeated := table["id"][table["id"].duplicated()]):
        raise DataError(f"{where} lists the image {repeated.iloc[0]!r} more than once.")
    return table


_CELEBA = "CelebA's annotations (https://mmlab.ie.cuhk.edu.hk/projects/CelebA.html)"
_UTK_RACES = ("White", "Black", "Asian", "Indian", "Other")
_FAIRFACE_RACES = (
    *("White", "Black", "East Asian", "Indian"),
    *("Latino_Hispanic", "Middle Eastern", "Southeast Asian"),
)
_FAIRFACE_AGES = ("0-2", "3-9", *(f"{ten}0-{ten}9" for ten in range(1, 7)), "more than 70")
_SCALES = {
    "AROU": "arousal",
    "VAL": "valence",
    "DOM": "dominance",
    "CNC": "concreteness",
    "IMAG": "imageability",
    "FAM": "familiarity",
    "AOA": "age_of_acquisition",
    "SIZE": "size",
    "GEND": "gender",
}
_STATISTICS = {"M": "", "SD": "_sd", "N": "_n"}


def read_celeba(folder: PathLike) -> pd.DataFrame:
    """CelebA (Liu, Luo, Wang and Tang 2015), from ``list_attr_celeba.txt`` or its CSV form.

    The columns are ``id`` (the file name), the 40 attributes as 0/1, the categoricals ``gender``
    (female, male) and ``age`` (young, old), and ``identity`` if there is an
    ``identity_CelebA.txt``. ``attrs["attributes"]`` names the 38 other than ``Male`` and ``Young``.
    """
    path = locate(folder, "list_attr_celeba.txt", "list_attr_celeba.csv", source=_CELEBA)[0]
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
        table = table.astype("int8")
        table.attrs["attributes"] = [name for name in table if fold(name) not in ("male", "young")]
        table.insert(0, "id", raw.index.astype(str))
        table["gender"] = pd.Categorical.from_codes(column(table, "Male"), GENDERS)
        table["age"] = pd.Categorical.from_codes(1 - column(table, "Young"), ["young", "old"])
    names = ("identity_CelebA.txt", "identity_CelebA.csv")
    for found in locate(beside(folder), *names, source=_CELEBA, needed_for="clustering")[:1]:
        with reading(found, "CelebA's identity file"):
            pairs = re.findall(r'([^\s,;"]+\.\w+)[\s,;"]+(\d+)', text_of(found))
            table["identity"] = table["id"].map({name: int(person) for name, person in pairs})
            if (unlisted := table["identity"].isna()).any():
                raise DataError(f"it has no identity for {table['id'][unlisted].iloc[0]!r}.")
    return check_unique(table, path)


def read_utkface(folder: PathLike) -> pd.DataFrame:
    """UTKFace (Zhang, Song and Qi 2017), from its images' names.

    The images are in ``folder``, or in its ``UTKFace/``. The columns are ``id`` (the file name),
    ``age``, ``gender`` and ``race``. A name that lacks one of its fields does not say which, so its
    gender and race are missing.
    """
    source = "UTKFace's aligned and cropped faces (https://susanqq.github.io/UTKFace/)"
    inner = Path(folder) / "UTKFace"
    if Path(folder).is_file():
        raise DataError(f"{folder} is a file. Give the folder of UTKFace's unpacked images.")
    paths = locate(inner if inner.is_dir() else folder, "*_*.[jJ][pP][gG]", source=source)
    pattern = r"^(?P<age>\d{1,3})_(?:(?P<gender>[01])_(?P<race>[0-4])_)?"
    names = pd.Series([path.name for path in paths])
    fields = names.str.extract(pattern)
    table = pd.DataFrame({"id": names, "age": pd.to_numeric(fields["age"])})
    set_group(table, "gender", fields["gender"].map({"0": "male", "1": "female"}), GENDERS)
    races = dict(zip("01234", _UTK_RACES, strict=True))
    set_group(table, "race", fields["race"].map(races), _UTK_RACES)
    return check_unique(table, folder)


def read_fairface(folder: PathLike) -> pd.DataFrame:
    """FairFace (Kärkkäinen and Joo 2021), from ``fairface_label_train.csv`` and ``..._val.csv``.

    The columns are ``id`` (such as ``val/1.jpg``), ``split``, ``age``, ``gender``, ``race`` and
    ``service_test``. Ages that a spreadsheet turned into dates are restored.
    """
    paths = search(folder, "fairface_label_train.csv") + search(folder, "fairface_label_val.csv")
    source = "FairFace's labels (https://github.com/joojs/fairface)"
    parts = []
    for path in paths or locate(folder, "fairface_label_*.csv", source=source):
        with reading(path, "a FairFace label file"):
            raw = read_table(path).rename(columns=lambda name: name.replace(" ", "_"))
            names = {"id": "file", "age": "age", "gender": "gender", "race": "race"}
            part = pd.DataFrame({ours: column(raw, theirs) for ours, theirs in names.items()})
            part["age"] = part["age"].map(_age_band, na_action="ignore")
            if has_column(raw, "service_test"):
                part["service_test"] = coding.binary(column(raw, "service_test")) == 1
        parts.append(part)
    table = pd.concat(parts, ignore_index=True)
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


def read_glasgow(path: PathLike) -> pd.DataFrame:
    """The Glasgow norms (Scott et al. 2019), from their CSV file with its two header rows.

    ``path`` is the file or its folder. The columns are ``word`` in lower case, ``sense`` (missing
    for the word on its own), and for each scale its mean, ``_sd`` and ``_n``. ``gender`` runs from
    1 (feminine) to 7 (masculine).
    """
    source = "the norms, a supplement to https://doi.org/10.3758/s13428-018-1099-3,"
    path = locate(path, "*[Gg]lasgow*.csv", "13428_2018_1099*.csv", source=source)[0]
    with reading(path, "the Glasgow norms"):
        raw = read_table(path, missing="")  # "null" is a word
        entries = column(raw, "Words").str.lower()
        table = entries.str.extract(r"^(?P<word>.*?)\s*(?:\((?P<sense>.*)\))?$")
        for (scale, name), (statistic, suffix) in product(_SCALES.items(), _STATISTICS.items()):
            if has_column(raw, heading := f"{scale} {statistic}"):
                table[name + suffix] = pd.to_numeric(column(raw, heading))
        if not table["gender"].between(1, 7).all():
            raise DataError("some gender ratings are missing or lie outside 1 to 7.")
    return table


def load_card() -> pd.DataFrame:
    """Wages and schooling of 2,951 young men in the US National Longitudinal Survey (Card 1995).

    ``lwage`` is the log wage, ``college`` is 16 or more years of ``educ``, ``white`` is everyone
    not recorded as Black, and ``w`` is the survey weight. ``KWW`` (a test score), ``age``,
    ``nearc4``, ``momdad14``, ``smsa66``, ``libcrd14`` and ``region`` describe each man's
    background. Rows with a missing value are left out.
    """
    from linearmodels.datasets import card

    table = card.load().rename(columns={"weight": "w"})
    table["college"] = (table["educ"] >= 16).astype(int)
    table["white"] = 1 - table["black"]
    regions = table[[f"reg66{i}" for i in range(1, 10)]]
    table["region"] = regions.idxmax(axis=1).str.replace("reg66", "r")
    background = ["KWW", "age", "nearc4", "momdad14", "smsa66", "libcrd14", "region"]
    return table[["lwage", "college", "white", *background, "educ", "w"]].dropna(ignore_index=True)
