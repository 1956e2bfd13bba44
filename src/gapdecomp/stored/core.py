"""Released inputs, estimates, summaries and warnings, and what every result has."""

import re
from contextlib import suppress
from typing import Any

from gapdecomp import errors
from gapdecomp.constructs.definition import Construct, Feature
from gapdecomp.diagnostics import COLUMN_READ, Diagnostics, note, warning
from gapdecomp.inference.absorption import Factors
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.influence import Influence
from gapdecomp.inference.intervals import Draws, Proportion
from gapdecomp.inference.simultaneous import Bracketed
from gapdecomp.inputs.coding import all_numbers
from gapdecomp.inputs.groups import Contrast, Crossing
from gapdecomp.inputs.ids import Labels, RowKeys
from gapdecomp.inputs.vectors import Embeddings
from gapdecomp.results import blocks
from gapdecomp.results.base import Summary
from gapdecomp.stored.records import Converter, Record, build, by_name, fields, same

_BASE = ("nobs", "_title", "_facts", "_remarks", "format_version")
_WARNINGS = {name: cls for name, cls in vars(errors).items() if name.endswith("Warning")}


def remarks(old: Record) -> Diagnostics:
    """From the ``notes`` and ``cautions`` of a result, or of one of its parts. They were text."""
    notes = [
        note(COLUMN_READ if text.startswith("Column ") else "stored", "{text}", text=text)
        for text in old.notes
    ]
    cautions = [warning(type(c), type(c).__name__, "{text}", text=str(c)) for c in old.cautions]
    return (*notes, *cautions)


def own_fields(old: Record, *without: str) -> dict[str, Any]:
    return fields(old, *_BASE, *without)


def result(cls: type, old: Record, own: dict[str, Any]) -> Any:
    base = {name: getattr(old, name) for name in ("nobs", "_title", "_facts")}
    return build(cls, base | {"diagnosed": remarks(old._remarks)} | own)


def is_first_format(old: Record) -> bool:
    """Whether release 0.1.0 pickled this result."""
    return "format_version" not in vars(old)


def with_contrast(old: Record) -> dict[str, Any]:
    """A result's own fields, with its groups, which some of 0.1.0 name only in their summaries."""
    own = own_fields(old)
    return own if "_contrast" in own else own | {"_contrast": _named_groups(old)}


def printed_level(text: str) -> Any:
    """A level from its printed form, which is all that some pickles of the first format keep."""
    for kind in (int, float):
        with suppress(ValueError):
            if str(kind(text)) == text and all_numbers([text]):
                return kind(text)
    return {"True": True, "False": False}.get(text, text)


def _named_groups(old: Record) -> Contrast | None:
    """The groups of a result that names them only in its summary: as its gap, or as x's codes."""
    if "Gap" in old._facts:
        return _printed_gap(old._facts["Gap"])
    for text in old._remarks.notes:
        coded = re.fullmatch(r"(.+) is coded 1 for (.+) and 0 for (.+)\.", text)
        if coded and coded[1] == vars(old).get("_x"):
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


def _summary(old: Record) -> Summary:
    usual: list[blocks.Block] = [
        blocks.Facts(old.title, old.facts),
        *(blocks.Table(heading, frame) for heading, frame in old.tables.items()),
        blocks.Findings(old.sentences),
        blocks.Cautions(old.warnings),
    ]
    return Summary(old.title, old.facts, vars(old).get("order") or usual)


CONVERTERS: dict[str, Converter] = {
    **{name: _warning(cls) for name, cls in _WARNINGS.items()},
    **by_name(Bracketed, Contrast, Crossing, Factors, Influence),
    **by_name(blocks.Cautions, blocks.Facts, blocks.Findings, blocks.Heading, blocks.Table),
    **by_name(blocks.Thumbnails, blocks.Tile),
    "Construct": same(Construct, unless=()),
    "Embeddings": same(Embeddings, "_index"),
    "Estimates": _estimates,
    "Feature": same(Feature, unless=()),
    "ImageCovariatesWarning": _warning(errors.ModelWarning),
    "Labels": same(Labels, "first_rows"),
    "Rate": lambda old: Proportion(*old.args),
    "RowKeys": same(RowKeys, copies=None, places=None),
    "Summary": _summary,
}
