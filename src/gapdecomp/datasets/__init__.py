"""Readers for public data sets, and a simulator whose truth is known.

A reader takes the folder of the official files, which may also lie one folder below it, and gives a
row per image. If a file is missing, the error says what to download. Where an image's group is
mixed or unknown it is missing, and ``attrs["missing"]`` counts those rows.
"""

from gapdecomp.datasets.captioned import read_coco, read_flickr
from gapdecomp.datasets.common import GENDER_WORDS
from gapdecomp.datasets.faces import read_celeba, read_fairface, read_utkface
from gapdecomp.datasets.miap import read_miap
from gapdecomp.datasets.simulated import simulate_cooking, simulate_predictions
from gapdecomp.datasets.tables import load_card, read_glasgow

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
