"""The paper's five analyses: which images, groups and attributes each one uses."""

from dataclasses import dataclass, field
from functools import partial

import caption_words
import pandas as pd
from common import say

import gapdecomp

PAPER = {"statistic": "median", "floors": "in_sample"}


@dataclass
class Analysis:
    """One data set and group, measured with the paper's settings and with the defaults."""

    data: str
    model: str
    vectors: gapdecomp.embed.Embeddings
    table: pd.DataFrame
    options: dict
    unit: str = "images"
    paper: gapdecomp.Dispersion = field(init=False)
    default: gapdecomp.Dispersion = field(init=False)

    def __post_init__(self):
        say(f"Measuring {self.data} with the paper's settings, then with the defaults")
        self.paper = self.measured(**PAPER)
        self.default = self.measured()

    def measured(self, **settings):
        return gapdecomp.dispersion(
            self.vectors, self.table, **self.options, **settings, progress=True
        )

    @property
    def source(self):
        gap = f"{self.options['focal']} - {self.options['reference']}"
        return (
            f"{self.data}, {gap}; {self.model}, {self.paper.nobs:,} {self.unit}, "
            f"{len(self.paper.table)} attributes"
        )


def _groups(group, focal, reference, **more):
    return {"group": group, "focal": focal, "reference": reference, **more}


GENDER = _groups("gender", "male", "female")


def plan(tables):
    """By table number and subset, a function from a workspace to the analysis.

    An analysis holds gigabytes at full size, so each is built only when its turn comes.
    """
    faces = partial(_celeba, tables["celeba"])
    if "miap" in tables:
        by_gender = partial(_miap, tables["miap"], GENDER)
        by_age = partial(_miap, tables["miap"], _groups("age", "middle", "young"))
    else:
        by_gender = partial(_coco_by_gender, tables["coco"])
        by_age = partial(_flickr_by_age, tables["flickr8k"])
    return {
        10: {"all": partial(faces, GENDER)},
        11: {"all": partial(faces, _groups("age", "old", "young"))},
        12: {"all": by_gender},
        13: {"all": by_age},
        14: {
            "all": partial(_captions, tables, False),
            "rated below 3 or above 5": partial(_captions, tables, True),
        },
    }


def pictured(name, whole):
    """The rows of a data set whose images the analyses use."""
    if name == "miap":
        return whole.dropna(subset=["gender", "age"], how="all")
    return whole.dropna(subset="gender") if name == "coco" else whole


def caption_folder(space):
    return "flickr8k" if space.has_ready("flickr8k", "siglip_captions.npz") else "coco"


def _celeba(whole, groups, space):
    table, vectors = space.images("celeba", whole)
    name = "CelebA" if len(table) == len(whole) else "CelebA sample"
    shared = {"attributes": whole.attrs["attributes"], "cluster": "identity"}
    return Analysis(name, space.model, vectors, table, groups | shared)


def _miap(whole, groups, space):
    table, vectors = space.images("miap", pictured("miap", whole))
    table = table.dropna(subset=groups["group"])
    options = groups | {"attributes": whole.attrs["attributes"]}
    return Analysis("MIAP, Open Images boxes", space.model, vectors, table, options)


def _coco_by_gender(whole, space):
    table, vectors = space.images("coco", pictured("coco", whole))
    attributes = [name for name in whole.attrs["attributes"] if name != "person"]
    name = "COCO objects (a stand-in), gender from captions"
    return Analysis(name, space.model, vectors, table, GENDER | {"attributes": attributes})


def _flickr_by_age(whole, space):
    table, vectors = space.images("flickr8k", whole)
    texts = table["captions"].str.join(" ")
    table["age"] = texts.map(caption_words.age)
    table = table.dropna(subset="age")
    words = caption_words.columns(texts[table.index], caption_words.ABOUT_AGE, max_features=100)
    table = pd.concat([table[["id", "age"]], words], axis=1)
    options = _groups("age", "adults", "children", attributes=list(words))
    name = "Flickr8k caption words (a stand-in), age from captions"
    return Analysis(name, space.model, vectors, table, options)


def _captions(tables, strong, space):
    """Caption vectors by word: all rated words, or only the ``strong``ly gendered ones."""
    folder = caption_folder(space)
    name = {"flickr8k": "Flickr8k first captions (a stand-in)", "coco": "COCO captions"}[folder]
    name += ", Glasgow norms"
    rows, vectors = space.captions(folder, tables[folder].dropna(subset="gender"))
    vectors = vectors.select(rows["id"])  # ready vectors may be of every caption
    norms = tables["norms"]
    ratings = norms[norms["sense"].isna()].set_index("word")["gender"]
    if strong:
        ratings = ratings[~ratings.between(3, 5)]
        name += " below 3 or above 5"
    table = caption_words.columns(
        rows["caption"], caption_words.ABOUT_GENDER, among=ratings.index, min_df=20
    )
    ratings = ratings[table.columns]
    table[["id", "image", "gender"]] = rows[["id", "image", "gender"]]
    options = GENDER | {"attributes": list(ratings.index), "typicality": ratings}
    return Analysis(name, space.model, vectors, table, options | {"cluster": "image"}, "captions")
