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
    from gapdecomp.results.saving import write_table
    from gapdecomp import datasets, embed, retrieval
    from gapdecomp.auditing.api import audit
    from gapdecomp.auditing.result import Audit
    from gapdecomp.decomposition.api import decompose
    from gapdecomp.decomposition.result import Decomposition
    from gapdecomp.geometry.api import dispersion
    from gapdecomp.geometry.result import Dispersion
    from gapdecomp.inputs.tables import read_table
    from gapdecomp.mediation.api import mediate
    from gapdecomp.mediation.result import Mediation

__version__ = "0.1.0"
__all__ = [
    "write_table",
    "Audit",
    "BootstrapWarning",
    "Decomposition",
    "Dispersion",
    "DroppedCovariatesWarning",
    "DroppedRowsWarning",
    "GapDecompError",
    "GapDecompWarning",
    "Mediation",
    "OverlapWarning",
    "RecodedOutcomeWarning",
    "SkippedImagesWarning",
    "SmallSampleWarning",
    "TruncatedTextWarning",
    "audit",
    "datasets",
    "decompose",
    "dispersion",
    "embed",
    "mediate",
    "read_table",
    "retrieval",
]
__getattr__, __dir__ = lazy(
    __name__,
    {
        "datasets": "datasets",
        "embed": "embed",
        "decompose": "decomposition.api",
        "Decomposition": "decomposition.result",
        "mediate": "mediation.api",
        "Mediation": "mediation.result",
        "dispersion": "geometry.api",
        "Dispersion": "geometry.result",
        "audit": "auditing.api",
        "Audit": "auditing.result",
        "retrieval": "retrieval",
        "write_table": "results.saving",
        "read_table": "inputs.tables",
    },
)
