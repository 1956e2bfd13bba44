"""The paper's five analyses: which images, groups and attributes each one uses."""

import re
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer

import gapdecomp
from gapdecomp import datasets

PAPER = {"statistic": "median", "floors": "in_sample"}
GENDERED = set().union(*datasets.GENDER_WORDS.values())
# Model-written, like the gender words.
AGE_WORDS = {
    "children": {
        "child",
        "children",
        "kid",
        "kids",
        "boy",
        "boys",
        "girl",
        "girls",
        "baby",
        "babies",
        "toddler",
        "toddlers",
        "infant",
    },
    "adults": {
        "man",
        "men",
        "woman",
        "women",
        "adult",
        "adults",
        "lady",
        "ladies",
        "guy",
        "guys",
        "gentleman",
    },
}
ABOUT_AGE = {
    "young",
    "little",
    "small",
    "old",
    "older",
    "elderly",
    "teenage",
    "teenager",
    "teenagers",
    "aged",
    "middle",
}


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
        self.paper = self.measured(**PAPER)
        self.default = self.measured()

    def measured(self, **settings):
        return gapdecomp.dispersion(self.vectors, self.table, **self.options, **settings)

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


def celeba(space):
    whole = datasets.read_celeba(space.data / "celeba")
    table, vectors = space.images("celeba", whole)
    name = "CelebA" if len(table) == len(whole) else "CelebA sample"
    shared = {"attributes": whole.attrs["attributes"], "cluster": "identity"}
    return [
        Analysis(name, space.model, vectors, table, groups | shared)
        for groups in (GENDER, _groups("age", "old", "young"))
    ]


def objects(space):
    """MIAP, or where it is absent, COCO's objects for gender and Flickr8k's words for age."""
    if (space.data / "miap").is_dir():
        return _miap(space)
    return [_coco_by_gender(space), _flickr_by_age(space)]


def _miap(space):
    whole = datasets.read_miap(space.data / "miap")
    table, vectors = space.images("miap", whole.dropna(subset=["gender", "age"], how="all"))
    shared = {"attributes": whole.attrs["attributes"]}
    name = "MIAP, Open Images boxes"
    return [
        Analysis(name, space.model, vectors, table.dropna(subset=groups["group"]), groups | shared)
        for groups in (GENDER, _groups("age", "middle", "young"))
    ]


def _coco_by_gender(space):
    whole = datasets.read_coco(space.data / "coco")
    table, vectors = space.images("coco", whole.dropna(subset="gender"))
    attributes = [name for name in whole.attrs["attributes"] if name != "person"]
    name = "COCO objects (a stand-in), gender from captions"
    return Analysis(name, space.model, vectors, table, GENDER | {"attributes": attributes})


def _flickr_by_age(space):
    table, vectors = space.images("flickr8k", datasets.read_flickr(space.data / "flickr8k"))
    texts = table["captions"].str.join(" ")
    ages = [
        [age for age, words in AGE_WORDS.items() if words & set(re.findall("[a-z]+", t.lower()))]
        for t in texts
    ]
    table["age"] = [found[0] if len(found) == 1 else None for found in ages]
    table = table.dropna(subset="age")
    banned = GENDERED | ABOUT_AGE | set().union(*AGE_WORDS.values())
    words = _words(texts[table.index], banned, max_features=100)
    table = pd.concat([table[["id", "age"]], words], axis=1)
    options = _groups("age", "adults", "children", attributes=list(words))
    name = "Flickr8k caption words (a stand-in), age from captions"
    return Analysis(name, space.model, vectors, table, options)


def _words(texts, banned, **options):
    """A 0/1 column for each word. The groups come from words, so those words are banned."""
    stop = sorted(ENGLISH_STOP_WORDS | banned | {"id", "age", "gender", "image"})
    counter = CountVectorizer(
        binary=True, stop_words=stop, token_pattern="[a-z]{2,}", dtype=np.int8, **options
    )
    return pd.DataFrame(
        counter.fit_transform(texts).toarray(), texts.index, counter.get_feature_names_out()
    )


def captions(space):
    """Caption vectors by word: all rated words, and then the strongly gendered ones."""
    if space.ready("flickr8k", "siglip_captions.npz") is not None:
        name = "Flickr8k first captions (a stand-in)"
        folder = "flickr8k"
        whole = datasets.read_flickr(space.data / "flickr8k")
    else:
        name = "COCO captions"
        folder = "coco"
        whole = datasets.read_coco(space.data / "coco")
    rows, vectors = space.captions(folder, whole.dropna(subset="gender"))
    norms = datasets.read_glasgow(space.data / "norms")
    ratings = norms[norms["sense"].isna()].set_index("word")["gender"]
    words = _words(rows["caption"], GENDERED, min_df=20)
    ratings = ratings[ratings.index.isin(words.columns)]
    table = pd.concat([rows[["id", "image", "gender"]], words[ratings.index]], axis=1)
    return [
        Analysis(
            f"{name}, Glasgow norms{which}",
            space.model,
            vectors,
            table,
            GENDER | {"attributes": list(chosen.index), "typicality": chosen, "cluster": "image"},
            "captions",
        )
        for which, chosen in (
            ("", ratings),
            (" below 3 or above 5", ratings[~ratings.between(3, 5)]),
        )
    ]
