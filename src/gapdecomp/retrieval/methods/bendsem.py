"""BendSEM: BendVLM, starting from SEM's query in place of its own first step."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Self

from gapdecomp.retrieval.interface import Method
from gapdecomp.retrieval.methods.bendvlm import BendVLM
from gapdecomp.retrieval.methods.sem import SEMbi


@dataclass
class BendSEM(BendVLM):
    sem: SEMbi = field(default_factory=SEMbi)

    name = "bendsem"
    needs = SEMbi.needs | BendVLM.needs

    @classmethod
    def small(cls) -> Self:
        return cls(sem=SEMbi.small())

    def first_step(self) -> Method:
        return self.sem
