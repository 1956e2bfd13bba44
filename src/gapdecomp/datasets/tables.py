"""Two data sets without images: the Glasgow word norms, and Card's wages."""

from __future__ import annotations

import csv
import io
from pathlib import Path

import pandas as pd

from gapdecomp._typing import PathLike
from gapdecomp.datasets.common import locate, reading, text_of
from gapdecomp.errors import DataError
from gapdecomp.inputs.files.delimited import separator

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


def read_glasgow(path: PathLike) -> pd.DataFrame:
    """The Glasgow norms (Scott et al. 2019), from their CSV file with its two header rows.

    ``path`` is the file or its folder. The columns are ``word`` in lower case, ``sense`` (missing
    for the word on its own), and for each scale its mean, ``_sd`` and ``_n``. ``gender`` runs from
    1 (feminine) to 7 (masculine).

    Examples
    --------
    >>> import gapdecomp
    >>> gapdecomp.datasets.read_glasgow("norms").columns[-3:].tolist()
    ['gender', 'gender_sd', 'gender_n']
    """
    if not Path(path).is_file():
        source = "the norms, a supplement to https://doi.org/10.3758/s13428-018-1099-3,"
        if not Path(path).is_dir():
            raise DataError(f"Found no {path}. Download {source} and save them there.")
        path = locate(path, ["*[Gg]lasgow*.csv", "13428_2018_1099*.csv"], source=source)[0][0]
    with reading(path, "the Glasgow norms"):
        text = text_of(path)
        records = csv.reader(io.StringIO(text), delimiter=separator(text.encode()))
        rows = [[cell.strip() for cell in row] for row in records if "".join(row).strip()]
        top = ["GEND" in row for row in rows].index(True)
        headings, statistics, *values = rows[top:]
        body = pd.DataFrame(values)
        entries = body[headings.index("Words")].str.lower()
        table = entries.str.extract(r"^(?P<word>.*?)\s*(?:\((?P<sense>.*)\))?$")
        scale = ""
        for j, (heading, statistic) in enumerate(zip(headings, statistics, strict=True)):
            scale = heading or scale
            if statistic:
                ratings = pd.to_numeric(body[j].str.replace(",", "."))
                table[_SCALES[scale] + _STATISTICS[statistic]] = ratings
        if not table["gender"].between(1, 7).all():
            raise DataError("some gender ratings are missing or lie outside 1 to 7.")
    return table


def load_card() -> pd.DataFrame:
    """Wages and schooling of 2,951 young men in the US National Longitudinal Survey (Card 1995).

    ``lwage`` is the log wage, ``college`` is 16 or more years of ``educ``, ``white`` is everyone
    not recorded as Black, and ``w`` is the survey weight. ``KWW`` (a test score), ``age``,
    ``nearc4``, ``momdad14``, ``smsa66``, ``libcrd14`` and ``region`` describe each man's
    background. Rows with a missing value are left out.

    Examples
    --------
    >>> import gapdecomp
    >>> gapdecomp.datasets.load_card().shape
    (2951, 12)
    """
    from linearmodels.datasets import card

    raw = card.load()
    table = raw.assign(
        college=(raw["educ"] >= 16).astype(int),
        white=1 - raw["black"],
        region=raw[[f"reg66{i}" for i in range(1, 10)]].idxmax(axis=1).str.replace("reg66", "r"),
        w=raw["weight"],
    )
    background = ["KWW", "age", "nearc4", "momdad14", "smsa66", "libcrd14", "region"]
    return table[["lwage", "college", "white", *background, "educ", "w"]].dropna(ignore_index=True)
