"""Estimates, constructs and labels."""

from helpers import ROOT

import gapdecomp
from tests.golden import data

CONSTRUCT_FILE = ROOT / "tests" / "fixtures" / "construct_v1.toml"


def estimates(**options):
    return gapdecomp.decompose("correct ~ cooking | gender", data.photos(), **options).estimates


def label(construct="cooking", **options):
    photos = data.captioned()
    return gapdecomp.label(photos, construct, captions="caption", objects="objects", **options)


def label_gap(**options):
    photos, _ = data.predictions()
    stove = photos["activity"] == "stove"
    photos["objects"] = [["Oven"] * int(own) for own in stove]
    photos["caption"] = photos["caption"].where(photos["night"] == 1, "A person cooking")
    labels = gapdecomp.label(photos, "cooking", captions="caption", objects="objects")
    return gapdecomp.label_gap(labels, photos, group="gender", **options)


CASES = {
    "difference": lambda: estimates(covariates="light") - estimates(),
    "clustered_difference": lambda: (
        estimates(covariates="light", cluster="person") - estimates(cluster="person")
    ),
    "stack": lambda: gapdecomp.Estimates.stack(
        {"adjusted": estimates(covariates="outdoors"), "plain": estimates()}
    ),
    "select": lambda: estimates().select(["total", "effect"]).tidy(level=0.9),
    "label": label,
    "label_from_file": lambda: label(gapdecomp.Construct.load(CONSTRUCT_FILE)),
    "label_sample": lambda: label(sample=2),
    "label_gap": label_gap,
    "label_gap_at_90": lambda: label_gap(level=0.9),
}
