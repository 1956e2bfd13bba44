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
    UnmatchedKeywordWarning,
)

if TYPE_CHECKING:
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
    from gapdecomp.results.saving import write_table
    from gapdecomp.training.comparison import compare_training
    from gapdecomp.training.comparison_result import Comparison
    from gapdecomp.training.construct import Construct
    from gapdecomp.training.labelling import label, label_gap
    from gapdecomp.training.screen_result import Screen
    from gapdecomp.training.screening import screen
    from gapdecomp.training.sets import TrainingSets, training_sets
    from gapdecomp.training.splitting import split
    from gapdecomp.training.supplements import supplement

__version__ = "0.1.0"
__all__ = [
    "Audit",
    "BootstrapWarning",
    "Comparison",
    "Construct",
    "Decomposition",
    "Dispersion",
    "DroppedCovariatesWarning",
    "DroppedRowsWarning",
    "GapDecompError",
    "GapDecompWarning",
    "Mediation",
    "OverlapWarning",
    "RecodedOutcomeWarning",
    "Screen",
    "SkippedImagesWarning",
    "SmallSampleWarning",
    "TrainingSets",
    "TruncatedTextWarning",
    "UnmatchedKeywordWarning",
    "audit",
    "compare_training",
    "datasets",
    "decompose",
    "dispersion",
    "embed",
    "label",
    "label_gap",
    "mediate",
    "read_table",
    "retrieval",
    "screen",
    "split",
    "supplement",
    "training_sets",
    "write_table",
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
        "label": "training.labelling",
        "label_gap": "training.labelling",
        "split": "training.splitting",
        "screen": "training.screening",
        "Screen": "training.screen_result",
        "training_sets": "training.sets",
        "TrainingSets": "training.sets",
        "compare_training": "training.comparison",
        "Comparison": "training.comparison_result",
        "supplement": "training.supplements",
        "Construct": "training.construct",
        "read_table": "inputs.tables",
    },
)
