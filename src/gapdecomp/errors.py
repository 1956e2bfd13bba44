"""Every error and warning class of the package."""

from __future__ import annotations

import importlib
import textwrap
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from types import ModuleType

_NAMED = 6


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
    """Base class of the package's warnings."""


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


@dataclass
class Remarks:
    """What an analysis has to tell its user, collected so that the summary can repeat it."""

    notes: list[str] = field(default_factory=list)
    cautions: list[GapDecompWarning] = field(default_factory=list)

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def warn(self, caution: GapDecompWarning) -> None:
        if str(caution) not in map(str, self.cautions):
            self.cautions.append(caution)

    def warn_once_of_each(self, parts: Mapping[str, Iterable[GapDecompWarning]], see: str) -> None:
        """Repeat the named parts' warnings: the first of each kind, and who else has that kind."""
        known = set(map(str, self.cautions))
        new = {name: [c for c in own if str(c) not in known] for name, own in parts.items()}
        for kind, text, others in first_of_each_kind(new):
            named = ", ".join(others[:_NAMED])
            more = f" and {len(others) - _NAMED:,} more" if len(others) > _NAMED else ""
            also = f" Likewise for {named}{more}: see {see}." if others else ""
            self.warn(kind(text + also))

    def emit(self) -> None:
        """Issue the warnings, attributed to the caller of the public function."""
        for caution in self.cautions:
            warnings.warn(caution, stacklevel=3)


def first_of_each_kind(
    parts: Mapping[str, Iterable[GapDecompWarning]],
) -> Iterator[tuple[type[GapDecompWarning], str, list[str]]]:
    """Each kind of warning, its first text under its part's name, and the other parts with it."""
    by_kind: dict[type[GapDecompWarning], dict[str, str]] = {}
    for name, cautions in parts.items():
        for caution in cautions:
            by_kind.setdefault(type(caution), {}).setdefault(name, str(caution))
    for kind, texts in by_kind.items():
        first, *others = texts
        yield kind, f"For {first}: {texts[first]}", others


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
