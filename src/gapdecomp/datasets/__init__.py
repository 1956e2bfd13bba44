"""Readers for public data sets, and a simulator whose truth is known.

A reader takes the folder of the official files, or the main one of them, and gives a row per
image. Where an image's group is mixed or unknown it is missing; ``attrs["missing"]`` counts those.
"""

from gapdecomp.datasets.scenes import read_coco, read_flickr, read_miap
from gapdecomp.datasets.simulated import simulate_cooking, simulate_predictions
from gapdecomp.datasets.tables import (
    GENDER_WORDS,
    load_card,
    read_celeba,
    read_fairface,
    read_glasgow,
    read_utkface,
)

__all__ = [
    "GENDER_WORDS",
    "load_card",
    "read_celeba",
    "read_coco",
    "read_fairface",
    "read_flickr",
    "read_glasgow",
    "read_miap",
    "read_utkface",
    "simulate_cooking",
    "simulate_predictions",
]
