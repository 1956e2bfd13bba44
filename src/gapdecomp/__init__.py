"""Why is a classifier less accurate for one group, and what would fix it?"""

from typing import TYPE_CHECKING

from gapdecomp._lazy import lazy
from gapdecomp.errors import (
    BootstrapWarning,
    DroppedCovariatesWarning,
    DroppedRowsWarning,
    GapDecompError,
    GapDecompWarning,
    OverlapWarning,
    RecodedOutcomeWarning,
    SkippedImagesWarning,
    SmallSampleWarning,
    TruncatedTextWarning,
)

if TYPE_CHECKING:
    from gapdecomp import datasets, embed
    from gapdecomp.decomposition.api import decompose
    from gapdecomp.decomposition.result import Decomposition
    from gapdecomp.inputs.tables import read_table

__version__ = "0.1.0"
__all__ = [
    "BootstrapWarning",
    "Decomposition",
    "DroppedCovariatesWarning",
    "DroppedRowsWarning",
    "GapDecompError",
    "GapDecompWarning",
    "OverlapWarning",
    "RecodedOutcomeWarning",
    "SkippedImagesWarning",
    "SmallSampleWarning",
    "TruncatedTextWarning",
    "datasets",
    "decompose",
    "embed",
    "read_table",
]
__getattr__, __dir__ = lazy(
    __name__,
    {
        "datasets": "datasets",
        "embed": "embed",
        "decompose": "decomposition.api",
        "Decomposition": "decomposition.result",
        "read_table": "inputs.tables",
    },
)
