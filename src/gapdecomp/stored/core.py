"""Released inputs, estimates, summaries and warnings, and what every result has."""

from __future__ import annotations

import re
from contextlib import suppress
from typing import Any

from gapdecomp import errors
from gapdecomp.constructs.definition import Construct, Feature
from gapdecomp.diagnostics import COLUMN_READ, Diagnostics, note, warning
from gapdecomp.inference.absorption import Factors
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.extremes import Bracketed
from gapdecomp.inference.influence import Influence
from gapdecomp.inference.intervals import Draws
from gapdecomp.inference.rare_events import Proportion
from gapdecomp.inputs.coding import all_numbers
from gapdecomp.inputs.groups import Contrast, Crossing
from gapdecomp.inputs.ids import Labels, RowKeys
from gapdecomp.inputs.vectors import Embeddings
from gapdecomp.results import blocks
from gapdecomp.results.summary import Summary
from gapdecomp.stored.records import Converter, Record, build, by_name, fields, same, same_items

_BASE = ("nobs", "_title", "_facts", "_remarks", "format_version")
_WARNINGS = {
    "BootstrapWarning": errors.BootstrapWarning,
    "DroppedCovariatesWarning": errors.DroppedCovariatesWarning,
    "DroppedRowsWarning": errors.DroppedRowsWarning,
    "GapDecompWarning": errors.GapDecompWarning,
    "ImageCovariatesWarning": errors.ModelWarning,
    "ModelWarning": errors.ModelWarning,
    "OverlapWarning": errors.OverlapWarning,
    "RecodedOutcomeWarning": errors.RecodedOutcomeWarning,
    "SkippedImagesWarning": errors.SkippedImagesWarning,
    "SmallSampleWarning": errors.SmallSampleWarning,
    "TruncatedTextWarning": errors.TruncatedTextWarning,
    "UnmatchedKeywordWarning": errors.UnmatchedKeywordWarning,
    "UnusedOptionWarning": errors.UnusedOptionWarning,
}


def remarks(old: Record) -> Diagnostics:
    """From the ``notes`` and ``cautions`` of a result, or of one of its parts. They were text."""
    notes = [
        note(COLUMN_READ if text.startswith("Column ") else "stored", "{text}", text=text)
        for text in old.notes
    ]
    cautions = [warning(type(c), type(c).__name__, "{text}", text=str(c)) for c in old.cautions]
    return (*notes, *cautions)


def base_fields(old: Record) -> dict[str, Any]:
    """Today's fields of the base class, from those of a stored result."""
    return {
        "nobs": old.nobs,
        "_title": old._title,
        "_facts": old._facts,
        "diagnosed": remarks(old._remarks),
    }


def own_fields(old: Record, *without: str) -> dict[str, Any]:
    """A stored result's fields, apart from those of the base class."""
    return fields(old, *_BASE, *without)


def result(cls: type, old: Record, own: dict[str, Any]) -> Any:
    return build(cls, base_fields(old) | own)


def same_result(cls: type, **added: Any) -> Converter:
    """To a result with the stored fields, and those ``added`` where they lack."""
    return lambda old: result(cls, old, added | own_fields(old))


def is_first_format(old: Record) -> bool:
    """Whether release 0.1.0 pickled this result."""
    return "format_version" not in vars(old)


def with_contrast(old: Record) -> dict[str, Any]:
    """A result's own fields, with its groups, which some of 0.1.0 name only in their summaries."""
    if "_contrast" in vars(old):
        return own_fields(old)
    return own_fields(old) | {"_contrast": contrast_in_format_1(vars(old))}


def printed_level(text: str) -> Any:
    """A level from its printed form, which is all that some pickles of the first format keep."""
    for kind in (int, float):
        with suppress(ValueError):
            if str(kind(text)) == text and all_numbers([text]):
                return kind(text)
    return {"True": True, "False": False}.get(text, text)


def contrast_in_format_1(fields: dict[str, Any]) -> Contrast | None:
    """The groups of a result that names them only in its summary: as its gap, or as x's codes."""
    if "Gap" in fields["_facts"]:
        return _printed_gap(fields["_facts"]["Gap"])
    for text in fields["_remarks"].notes:
        coded = re.fullmatch(r"(.+) is coded 1 for (.+) and 0 for (.+)\.", text)
        if coded and coded[1] == fields.get("_x"):
            return Contrast(coded[1], coded[2], coded[3], inferred=True)
    return None


def _printed_gap(gap: str) -> Contrast | None:
    """None if the groups' names leave in doubt where each ends."""
    labels, inferred, _ = gap.partition(" (inferred from the order of the levels")
    if labels.count(" - ") != 1:
        return None
    column = ""
    levels = labels.split(" - ")
    named = re.fullmatch(r"(.+)=(.*) - \1=(.*)", labels)
    if named and any(all_numbers([level]) for level in named.groups()[1:]):
        column, *levels = named.groups()
    focal, reference = map(printed_level, levels)
    return Contrast(column, focal, reference, bool(inferred))


class _CountedEstimates(Estimates):
    """Release 0.1.0 took a bootstrap's p-value from the count of draws past zero."""

    def _p_value(self, draws: Draws) -> float:
        sides = (draws.values, -draws.values)
        return draws.two_sided(*(((side <= 0).sum() + 1) / (len(side) + 1) for side in sides))


def _estimates(old: Record) -> Estimates:
    cls = _CountedEstimates if vars(old).get("counted", True) else Estimates
    later: dict[str, Any] = {"influence": None, "unshared": None, "stretch": None, "guards": {}}
    return build(cls, later | {"curvature": 0.0} | fields(old, "counted"))


def _warning(cls: type) -> Converter:
    return lambda old: cls(*old.args)


CONVERTERS: dict[str, Converter] = {
    **{name: _warning(cls) for name, cls in _WARNINGS.items()},
    **by_name(Contrast, Crossing),
    **by_name(Bracketed, Factors, Influence),
    **by_name(blocks.Cautions, blocks.Facts, blocks.Findings, blocks.Heading, blocks.Table),
    **by_name(blocks.Thumbnails, blocks.Tile),
    "Construct": same(Construct, unless=()),
    "Embeddings": same(Embeddings, "_index"),
    "Estimates": _estimates,
    "Feature": same(Feature, unless=()),
    "Labels": same(Labels, "first_rows"),
    "Rate": same_items(Proportion, "coefficient", "value", "size"),
    "RowKeys": same(RowKeys, copies=None, places=None),
    "Summary": same(Summary, order=()),
}
