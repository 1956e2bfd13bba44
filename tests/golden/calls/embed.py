"""Scores from vectors and prompts."""

from gapdecomp import embed
from tests.golden import data

PROMPTS = {"baby": ["a baby", "a baby person"], "other": "a person"}


def scored(function, prompts, **options):
    return function(data.gallery(20)[0], prompts, encoder=data.encoder(), **options)


CASES = {
    "zero_shot_float32": lambda: scored(embed.zero_shot, PROMPTS),
    "zero_shot_nearest_float32": lambda: scored(embed.zero_shot, PROMPTS, combine="max"),
    "contrast_float32": lambda: scored(embed.contrast, {"age": ("a baby", "a person")}),
    "concept_scores_float32": lambda: scored(
        embed.concept_scores, ["a thief", "a liar"], remove="red"
    ),
    "select": lambda: data.gallery(20)[0].select([7, 3, 11, 5]),
}
