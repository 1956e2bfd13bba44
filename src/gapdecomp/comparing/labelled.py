"""Reading the user's labelled results, and passing on what each of them has to say."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from gapdecomp._remarks import Remarks
from gapdecomp.errors import GapDecompError, listing, quoted
from gapdecomp.results.base import Result

Item = TypeVar("Item")


def read(results: Any, function: str, fewest: int) -> dict[str, Result]:
    """The results, under labels that are text."""
    if not isinstance(results, Mapping) or isinstance(results, Result):
        raise GapDecompError(
            f"{function} takes a dict of labelled results, such as {{'before': r1, 'after': r2}}, "
            f"not {type(results).__name__}."
        )
    if len(results) < fewest:
        raise GapDecompError(f"{function} needs at least {fewest} result(s), not {len(results)}.")
    labelled = {str(label): result for label, result in results.items()}
    if len(labelled) < len(results) or not all(map(str.strip, labelled)):
        raise GapDecompError(f"Labels must differ as text, and not be blank: {listing(results)}.")
    for label, result in labelled.items():
        if not isinstance(result, Result):
            raise GapDecompError(
                f"{quoted(label)} is not the result of an analysis: {type(result).__name__}."
            )
    return labelled


def owners(items: Mapping[str, Iterable[Item]]) -> dict[Item, str]:
    """Each distinct item, and the labels that have it."""
    found: dict[Item, list[str]] = {}
    for label, own in items.items():
        for item in own:
            found.setdefault(item, []).append(label)
    return {item: ", ".join(labels) for item, labels in found.items()}


def carry_warnings(results: Mapping[str, Result], remarks: Remarks) -> None:
    """Repeat each warning once, in its own class, after the labels of the results that have it."""
    issued = {
        label: [(type(warning), str(warning)) for warning in result.warnings]
        for label, result in results.items()
    }
    found = owners(issued)
    carried = {f"{labels}: {text}" for (_, text), labels in found.items()}
    for (kind, text), labels in found.items():
        if text not in carried:  # a comparison beside its own fits has their warnings already
            remarks.warn(kind(f"{labels}: {text}"))
