"""The public names. ``__init__.py`` imports each one from here on first use."""

from . import datasets, embed, retrieval
from .auditing.api import audit
from .auditing.groups import GroupAudits
from .auditing.result import Audit
from .comparing.api import compare, table
from .comparing.result import FitComparison
from .comparing.side_by_side import ResultTable
from .constructs.definition import Construct
from .constructs.gaps import label_gap
from .constructs.labelling import label
from .decomposition.api import decompose
from .decomposition.groups.api import decompose_groups
from .decomposition.groups.result import GroupDecompositions, GroupSensitivities
from .decomposition.result import ClassDecomposition, Decomposition
from .decomposition.sensitivity.guesses import GuessBounds
from .decomposition.sensitivity.result import Sensitivity
from .errors import GapDecompError, GapDecompWarning
from .explanation.api import explain
from .explanation.discovery.api import discover
from .explanation.discovery.result import Discovery
from .explanation.result import Explanation
from .geometry.api import dispersion
from .geometry.mediations import ErasedShares
from .geometry.placebo import Placebo
from .geometry.recall.api import decompose_recall
from .geometry.recall.result import RecallDecomposition
from .geometry.regressions import Regression
from .geometry.result import Dispersion
from .inference.estimates import Estimates
from .inference.sampling import sample_to_check
from .inputs.files.tables import read_table
from .mediation.api import mediate
from .mediation.result import Mediation
from .repairs.api import compare_repairs, repair
from .repairs.fitted import Repair, RepairedClassifier
from .repairs.result import RepairComparison
from .results.saving import write_table
from .screening.api import screen
from .screening.result import Screen
from .stored.loading import load
from .studying.api import study
from .studying.result import GapStudy
from .training.comparison import compare_training
from .training.comparison_result import Comparison
from .training.sets import TrainingSets, training_sets
from .training.splitting import split
from .training.supplements import supplement

__version__: str
__all__ = [
    "Audit",
    "ClassDecomposition",
    "Comparison",
    "Construct",
    "Decomposition",
    "Discovery",
    "Dispersion",
    "ErasedShares",
    "Estimates",
    "Explanation",
    "FitComparison",
    "GapDecompError",
    "GapDecompWarning",
    "GapStudy",
    "GroupAudits",
    "GroupDecompositions",
    "GroupSensitivities",
    "GuessBounds",
    "Mediation",
    "Placebo",
    "RecallDecomposition",
    "Regression",
    "Repair",
    "RepairComparison",
    "RepairedClassifier",
    "ResultTable",
    "Screen",
    "Sensitivity",
    "TrainingSets",
    "audit",
    "compare",
    "compare_repairs",
    "compare_training",
    "datasets",
    "decompose",
    "decompose_groups",
    "decompose_recall",
    "discover",
    "dispersion",
    "embed",
    "explain",
    "label",
    "label_gap",
    "load",
    "mediate",
    "read_table",
    "repair",
    "retrieval",
    "sample_to_check",
    "screen",
    "split",
    "study",
    "supplement",
    "table",
    "training_sets",
    "write_table",
]
