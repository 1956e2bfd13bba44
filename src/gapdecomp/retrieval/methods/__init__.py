"""The debiasing methods, one per file. Importing them does not import torch."""

from gapdecomp.retrieval.interface import Method
from gapdecomp.retrieval.methods.baselines import Base, Random
from gapdecomp.retrieval.methods.bendsem import BendSEM
from gapdecomp.retrieval.methods.bendvlm import BendVLM
from gapdecomp.retrieval.methods.calibrated import Calibrated
from gapdecomp.retrieval.methods.centre import Centre
from gapdecomp.retrieval.methods.debiasclip import DebiasCLIP
from gapdecomp.retrieval.methods.orth_cali import OrthCali
from gapdecomp.retrieval.methods.orth_proj import OrthProj
from gapdecomp.retrieval.methods.prism import PRISM
from gapdecomp.retrieval.methods.prism_mini import PRISMMini
from gapdecomp.retrieval.methods.roboshot import RoboShot
from gapdecomp.retrieval.methods.sem import SEMb, SEMbi, SEMi
from gapdecomp.retrieval.methods.zsdebias import ZSDebias

_CLASSES: tuple[type[Method], ...] = (
    Base,
    Random,
    OrthProj,
    OrthCali,
    PRISMMini,
    RoboShot,
    BendVLM,
    Centre,
    Calibrated,
    PRISM,
    ZSDebias,
    DebiasCLIP,
    SEMi,
    SEMb,
    SEMbi,
    BendSEM,
)
METHODS = {method.name: method for method in _CLASSES}
