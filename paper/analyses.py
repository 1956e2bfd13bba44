"""The paper's five analyses: which images, groups and attributes each one uses."""

from dataclasses import dataclass, field
from functools import partial

import caption_words
import pandas as pd
from common import say

import gapdecomp
from gapdecomp import datasets

PAPER = {"statistic": "median", "floors": "in_sample"}
READERS = {
    "celeba": datasets.read_celeba,
    "miap": datasets.read_miap,
    "coco": datasets.read_coco,
    "flickr8k": datasets.read_flickr,
    "norms": datasets.read_glasgow,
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
    four = [*_faces(tables), *_objects(tables)]
    return {
        **{number: {"all": build} for number, build in enumerate(four, start=10)},
        14: {
            "all": partial(_captions, tables, False),
            "rated below 3 or above 5": partial(_captions, tables, True),
        },
    }


def _faces(tables):
    age = _groups("age", "old", "young")
    return [partial(_celeba, tables["celeba"], groups) for groups in (GENDER, age)]


def _objects(tables):
    if "miap" in tables:
        age = _groups("age", "middle", "young")
        return [partial(_miap, tables["miap"], groups) for groups in (GENDER, age)]
    return [partial(_coco_by_gender, tables["coco"]), partial(_flickr_by_age, tables["flickr8k"])]


def celeba(space):
    """CelebA by gender and by age, both held at once."""
    return [build(space) for build in _faces({"celeba": read(space, "celeba")})]


def objects(space):
    """The analyses of ``object_folders`` by gender and by age, both held at once."""
    tables = {name: read(space, name) for name in object_folders(space)}
    return [build(space) for build in _objects(tables)]


def read(space, name):
    return READERS[name](space.data / name)


def object_folders(space):
    """MIAP, or where it is absent, COCO's objects for gender and Flickr8k's words for age."""
    return ["miap"] if (space.data / "miap").is_dir() else ["coco", "flickr8k"]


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
    words = caption_words.columns(texts[table.index], caption_words.ABOUT_AGE, commonest=100)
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
