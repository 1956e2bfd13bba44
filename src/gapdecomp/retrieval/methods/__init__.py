"""The debiasing methods. Importing them does not import torch."""

from gapdecomp.retrieval.interface import Method
from gapdecomp.retrieval.methods.debiasclip import DebiasCLIP
from gapdecomp.retrieval.methods.prism import PRISM
from gapdecomp.retrieval.methods.projections import (
    Base,
    BendVLM,
    Calibrated,
    Centre,
    OrthCali,
    OrthProj,
    PRISMMini,
    Random,
    RoboShot,
)
from gapdecomp.retrieval.methods.sem import BendSEM, SEMb, SEMbi, SEMi
from gapdecomp.retrieval.methods.zsdebias import ZSDebias

_CLASSES: tuple[type[Method], ...] = (
    *(Base, Random, OrthProj, OrthCali, PRISMMini, RoboShot),
    *(BendVLM, Centre, Calibrated),
    *(PRISM, ZSDebias, DebiasCLIP, SEMi, SEMb, SEMbi, BendSEM),
)
METHODS = {method.name: method for method in _CLASSES}
