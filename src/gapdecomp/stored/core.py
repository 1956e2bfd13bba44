"""Released inputs, estimates, summaries and warnings, and what every result has."""

from __future__ import annotations

from typing import Any

from gapdecomp import errors
from gapdecomp.constructs.definition import Construct, Feature
from gapdecomp.inference.absorption import Factors
from gapdecomp.inference.clusters import Clustering
from gapdecomp.inference.estimates import Estimates
from gapdecomp.inference.extremes import Bracketed
from gapdecomp.inference.influence import Influence
from gapdecomp.inference.rare_events import Guarded, Rate
from gapdecomp.inference.simultaneous import Family
from gapdecomp.inputs.crossing import Crossing
from gapdecomp.inputs.groups import Contrast
from gapdecomp.inputs.keys import Labels, RowKeys
from gapdecomp.inputs.vectors import Embeddings
from gapdecomp.results import blocks
from gapdecomp.results.contrasted import contrast_in_format_1
from gapdecomp.results.groups import Parts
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


def remarks(old: Record) -> errors.Remarks:
    """From the ``notes`` and ``cautions`` of a result, or of one of its parts."""
    return errors.Remarks(old.notes, old.cautions)


def base_fields(old: Record) -> dict[str, Any]:
    """Today's fields of the base class, from those of a stored result."""
    return {
        "nobs": old.nobs,
        "_title": old._title,
        "_facts": old._facts,
        "_remarks": remarks(old._remarks),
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


def _warning(cls: type) -> Converter:
    return lambda old: cls(*old.args)


CONVERTERS: dict[str, Converter] = {
    **{name: _warning(cls) for name, cls in _WARNINGS.items()},
    **by_name(Contrast, Crossing, RowKeys),
    **by_name(Bracketed, Clustering, Factors, Family, Guarded, Influence),
    **by_name(Parts, blocks.Cautions, blocks.Facts, blocks.Findings, blocks.Heading, blocks.Table),
    **by_name(blocks.Thumbnails, blocks.Tile),
    "Construct": same(Construct, unless=()),
    "Embeddings": same(Embeddings, "_index"),
    "Estimates": same(Estimates, influence=None, unshared=None, stretch=None, counted=True),
    "Feature": same(Feature, unless=()),
    "Labels": same(Labels, "first_rows"),
    "Rate": same_items(Rate, "coefficient", "value", "size"),
    "Summary": same(Summary, order=()),
}
