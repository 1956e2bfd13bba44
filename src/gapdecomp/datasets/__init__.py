"""Readers for public data sets, and a simulator whose truth is known.

A reader gives one row per image. Where an image's group is mixed or unknown it is missing, and
``attrs["missing"]`` counts those rows.
"""

from gapdecomp.datasets.captioned import read_coco, read_flickr
from gapdecomp.datasets.card import load_card
from gapdecomp.datasets.common import GENDER_WORDS
from gapdecomp.datasets.cooking import simulate_cooking
from gapdecomp.datasets.faces import read_celeba, read_fairface, read_utkface
from gapdecomp.datasets.glasgow import read_glasgow
from gapdecomp.datasets.miap import read_miap
from gapdecomp.datasets.predictions import simulate_predictions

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
