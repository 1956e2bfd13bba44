"""Every error and warning class of the package, and how their messages quote values."""

import difflib
import importlib
import reprlib
import textwrap
from collections.abc import Iterable, Mapping
from types import ModuleType
from typing import Any


class GapDecompError(ValueError):
    """Base class: the input cannot be analysed. The message names the cause."""


class FormulaError(GapDecompError):
    """A formula is malformed."""


class DataError(GapDecompError):
    """A column, an array or a file holds something unusable."""


class IdentificationError(GapDecompError):
    """The data cannot identify the quantity asked for."""


class LimitError(GapDecompError):
    """The input is past one of the package's stated limits."""


class StoreError(GapDecompError):
    """An embedding store cannot be read, or cannot take these vectors."""


class ModelError(GapDecompError):
    """A model cannot be loaded, or is not the one that made the vectors."""


class MissingExtraError(GapDecompError, ImportError):
    """An optional dependency is not installed."""


class GapDecompWarning(UserWarning):
    """Base class of the package's warnings. ``code`` names the check, and ``values`` its facts."""

    code: str = ""
    values: Mapping[str, Any] = {}


class DroppedRowsWarning(GapDecompWarning):
    """Rows were left out of the analysis."""


class DroppedCovariatesWarning(GapDecompWarning):
    """Constant or collinear covariates were left out."""


class RecodedOutcomeWarning(GapDecompWarning):
    """``untreated_outcome`` overwrote observed outcomes."""


class OverlapWarning(GapDecompWarning):
    """Treated and untreated rows are too unlike each other to compare."""


class SmallSampleWarning(GapDecompWarning):
    """There are too few rows, errors or clusters for the intervals to be trusted."""


class ModelWarning(GapDecompWarning):
    """The data contradict a model that the estimates rest on."""


class BootstrapWarning(GapDecompWarning):
    """Some bootstrap replicates could not be computed."""


class UnusedOptionWarning(GapDecompWarning):
    """An option was set that has no effect on this analysis."""


class SkippedImagesWarning(GapDecompWarning):
    """Some images could not be embedded."""


class TruncatedTextWarning(GapDecompWarning):
    """Some texts are longer than the model reads."""


class UnmatchedKeywordWarning(GapDecompWarning):
    """A construct's keyword occurs in no caption."""


def quoted(value: Any, most: int = 80) -> str:
    """A value for a message. A long one keeps its start and its end."""
    short = reprlib.Repr()
    short.maxstring = short.maxother = most
    return short.repr(
        value.item() if type(value).__module__ == "numpy" and not value.ndim else value
    )


def listing(values: Iterable[Any], most: int = 6) -> str:
    """The first few values, quoted, for a message."""
    items = list(values)
    shown = [quoted(value) for value in items[:most]]
    return ", ".join(shown) + (f" and {len(items) - most:,} more" if len(items) > most else "")


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def suggestion(name: str, options: Iterable[str]) -> str:
    """A sentence offering the option nearest to a misspelt name, or nothing."""
    folded = {option.casefold(): option for option in options}
    near = difflib.get_close_matches(name.casefold()[:200], folded, n=1)
    return f" Did you mean {folded[near[0]]!r}?" if near else ""


def cause(error: BaseException | str) -> str:
    """A library's message, to go inside a sentence of ours. A long one ends at a whole word."""
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    words = textwrap.shorten(text[:2000].rstrip().rstrip("."), 300, placeholder=" [...]")
    return words.lstrip()


def require(module: str, extra: str) -> ModuleType:
    """Import an optional dependency, or say how to install it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs the {extra!r} extra ({error}). In a clone of gapdecomp, run: "
            f'pip install ".[{extra}]" (or, where gapdecomp is already installed: '
            f'pip install "gapdecomp[{extra}]")'
        ) from error
