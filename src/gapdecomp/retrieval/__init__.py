"""Measuring and removing group skew in text-to-image retrieval."""

from gapdecomp.retrieval.api import leaderboard
from gapdecomp.retrieval.interface import Images, Method, Task
from gapdecomp.retrieval.methods import METHODS
from gapdecomp.retrieval.protocol import Skew, skew
from gapdecomp.retrieval.queries import STEREOTYPES, Query
from gapdecomp.retrieval.result import Leaderboard

__all__ = [
    "METHODS",
    "STEREOTYPES",
    "Images",
    "Leaderboard",
    "Method",
    "Query",
    "Skew",
    "Task",
    "leaderboard",
    "skew",
]
