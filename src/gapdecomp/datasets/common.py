"""What the data set readers share."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from gapdecomp._typing import PathLike
from gapdecomp.diagnostics import Diagnostic, warning
from gapdecomp.errors import DataError, GapDecompError, GapDecompWarning, cause, listing
from gapdecomp.inputs.files.content import decode, read_bytes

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
    for pattern in patterns:
        for depth in ("", "*/"):
            matches = Path(folder).glob(depth + pattern)
            if found := sorted(p for p in matches if not p.name.startswith(".")):
                return found
    return []


def locate(folder: PathLike, *wanted: Sequence[str], source: str) -> list[list[Path]]:
    """``search`` for each list of patterns, or say which are missing and what to download."""
    found = {patterns[0]: search(folder, *patterns) for patterns in wanted}
    if missing := [pattern for pattern, paths in found.items() if not paths]:
        raise DataError(
            f"Found no {' and no '.join(missing)} in {folder}. Download {source} and put it in "
            f"{folder}."
        )
    return list(found.values())


def missed(patterns: list[str], need: str, source: str, folder: PathLike) -> Diagnostic:
    """For files that a reader can do without."""
    wording = "Found no {patterns}, which {need} needs. Download {source} into {folder}."
    values = {"patterns": patterns, "need": need, "source": source, "folder": folder}
    return warning(GapDecompWarning, "optional_files", wording, **values)


@contextmanager
def reading(path: PathLike, expected: str) -> Iterator[None]:
    """Name the file when it turns out not to have the official layout."""
    try:
        yield
    except GapDecompError as error:
        raise error if str(path) in str(error) else type(error)(f"{path}: {error}") from None
    except (ValueError, LookupError, TypeError, AttributeError, OSError) as error:
        raise DataError(
            f"{path} is not {expected} ({type(error).__name__}: {cause(error)})."
        ) from error


def text_of(path: PathLike) -> str:
    return decode(read_bytes(path))


def sets_by(pairs: Iterable[tuple[Any, Any]]) -> dict[Any, set[Any]]:
    """Each key's values. A key that is absent has none."""
    sets = defaultdict(set)
    for key, value in pairs:
        sets[key].add(value)
    return sets


def official(values: pd.Series, levels: Sequence[str]) -> list[str | None]:
    """Labels in their official spelling. One that the data set does not have is an error."""
    spelling = {level.lower().replace("_", " "): level for level in levels}
    keys = [
        None if pd.isna(v) else " ".join(str(v).lower().replace("_", " ").split()) for v in values
    ]
    if strange := sorted({key for key in keys if key is not None} - set(spelling)):
        raise DataError(
            f"Column {values.name!r} has {listing(strange)}; its labels are {listing(levels, 9)}."
        )
    return [None if key is None else spelling[key] for key in keys]


def set_group(table: pd.DataFrame, name: str, values: Iterable[Any], levels: Sequence[str]) -> None:
    """Add a categorical from each image's label or set of labels; count the mixed and unknown."""
    known = [(v if isinstance(v, set) else {v}) & set(levels) for v in values]
    table[name] = pd.Categorical([next(iter(v)) if len(v) == 1 else None for v in known], levels)
    counts = {"mixed": sum(len(v) > 1 for v in known), "unknown": sum(not v for v in known)}
    table.attrs["missing"] = {**table.attrs.get("missing", {}), name: counts}


def with_objects(
    table: pd.DataFrame, objects: Sequence[set[str]], names: Sequence[str]
) -> pd.DataFrame:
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
