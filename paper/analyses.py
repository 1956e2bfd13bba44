"""The dispersion paper's five analyses: which images, groups and attributes each one uses."""

import warnings
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import caption_words
import image_files
import pandas as pd
from common import say

import gapdecomp
from gapdecomp import GapDecompError, datasets, embed

READERS = {
    "celeba": datasets.read_celeba,
    "miap": datasets.read_miap,
    "coco": datasets.read_coco,
    "flickr8k": datasets.read_flickr,
    "norms": datasets.read_glasgow,
}
GENDER = {"group": "gender", "focal": "male", "reference": "female"}


@dataclass
class Analysis:
    """``name`` is short. ``data`` also says what the data stand in for."""

    name: str
    data: str
    table: pd.DataFrame
    vectors: embed.Embeddings
    options: dict

    def measured(self, **options):
        return gapdecomp.dispersion(self.vectors, self.table, **self.options | options)


def plan(space):
    """By table number, a function for each model that builds the analysis.

    An analysis holds gigabytes at full size, so each is built only when its turn comes.
    """
    tables = _read(space)
    age = {"group": "age", "reference": "young"}
    builders = {
        10: ("celeba", _celeba, GENDER),
        11: ("celeba", _celeba, age | {"focal": "old"}),
        12: ("miap", _miap, GENDER),
        13: ("miap", _miap, age | {"focal": "middle"}),
    }
    if "miap" not in tables:
        builders[12] = ("coco", _coco, GENDER)
        builders[13] = ("flickr8k", _flickr, age | {"focal": "adults", "reference": "children"})
    planned = {
        number: [partial(build, space, tables[name], groups, one) for one in space.models(name)]
        for number, (name, build, groups) in builders.items()
    }
    return planned | {14: [partial(_captions, space, tables, one) for one in _text_models(space)]}


def _celeba(space, whole, groups, model):
    table, vectors = space.images("celeba", whole, model)
    data = "CelebA" if len(table) == len(whole) else "a sample of CelebA"
    options = groups | {"attributes": whole.attrs["attributes"], "cluster": "identity"}
    return Analysis(f"CelebA, {groups['group']}", data, table, vectors, options)


def _miap(space, whole, groups, model):
    table, vectors = space.images("miap", _pictured("miap", whole), model)
    table = table.dropna(subset=groups["group"])
    options = groups | {"attributes": whole.attrs["attributes"]}
    data = "MIAP, with Open Images' objects"
    return Analysis(f"MIAP, {groups['group']}", data, table, vectors, options)


def _coco(space, whole, groups, model):
    table, vectors = space.images("coco", _pictured("coco", whole), model)
    options = groups | {"attributes": [one for one in whole.attrs["attributes"] if one != "person"]}
    data = "a sample of COCO's objects, with gender from captions (a stand-in for MIAP)"
    return Analysis("COCO objects, gender (stand-in)", data, table, vectors, options)


def _flickr(space, whole, groups, model):
    table, vectors = space.images("flickr8k", whole, model)
    texts = table["captions"].str.join(" ")
    table = table.assign(age=texts.map(caption_words.age)).dropna(subset="age")
    words = caption_words.columns(texts[table.index], caption_words.ABOUT_AGE, commonest=100)
    table = pd.concat([table[["id", "age"]], words], axis=1)
    options = groups | {"attributes": list(words)}
    data = "Flickr8k's 100 commonest caption words, with age from captions (a stand-in for MIAP)"
    return Analysis("Flickr8k words, age (stand-in)", data, table, vectors, options)


def _captions(space, tables, model):
    """The vectors are of captions, and an attribute is a word with a rating of its gender."""
    folder = _captioned(space)
    table = tables[folder].dropna(subset="gender")
    name, data = "COCO captions, gender", "COCO's captions, with the Glasgow norms"
    if folder == "flickr8k":
        table = table.assign(captions=table["captions"].str[:1])
        name = "Flickr8k captions, gender (stand-in)"
        data = "Flickr8k's first captions (a stand-in for COCO's), with the Glasgow norms"
    rows, vectors = space.captions(folder, table, model)
    ratings = tables["norms"].query("sense.isna()").set_index("word")["gender"]
    words = caption_words.columns(
        rows["caption"], caption_words.ABOUT_GENDER, among=ratings.index, min_df=20
    )
    options = {"attributes": list(words), "typicality": ratings[words.columns], "cluster": "image"}
    table = pd.concat([rows[["id", "image", "gender"]], words], axis=1)
    return Analysis(name, data, table, vectors, GENDER | options)


def _captioned(space):
    return "flickr8k" if space.ready("flickr8k", captions=True) else "coco"


def _text_models(space):
    """Captions are at hand, so the main model embeds them even if another's are ready."""
    checks = [] if space.model else space.ready(_captioned(space), captions=True)
    return list(dict.fromkeys([space.models("celeba")[0], *checks]))


def _pictured(name, whole):
    """The rows of a data set whose images the analyses use."""
    if name == "miap":
        return whole.dropna(subset=["gender", "age"], how="all")
    return whole.dropna(subset="gender") if name == "coco" else whole


def _read(space):
    """The tables by folder. One error says what each lacks, before anything is embedded."""
    pictured = ["celeba", *(["miap"] if (space.data / "miap").is_dir() else ["coco", "flickr8k"])]
    tables, problems = {}, []

    @contextmanager
    def noted():
        try:
            yield
        except GapDecompError as error:
            problems.append(f"\n- {error}")

    for name in dict.fromkeys([*pictured, _captioned(space), "norms"]):
        say(f"Checking {space.data / name}")
        with noted(), warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Found no ")  # such files are required below
            tables[name] = READERS[name](space.data / name)
        with noted():
            if name in pictured and space.models(name)[0] not in space.ready(name):
                ids = _pictured(name, tables[name])["id"] if name in tables else None
                image_files.find(space.data / name, ids)
    needed = [("celeba", "identity_CelebA.*")]
    for split, spelt in (("train", "train"), ("val", "validation"), ("test", "test")):
        if any(space.data.glob(f"miap/**/*miap_boxes_{split}.csv")) and not space.ready("miap"):
            needed.append(("miap", f"*{spelt}-images-*with-rotation.csv"))
    for name, pattern in needed:
        if not any((space.data / name).rglob(pattern)):
            problems.append(f"\n- Found no {pattern} in {space.data / name}. Download it.")
    with noted():
        if (model := _text_models(space)[0]) not in space.ready(_captioned(space), captions=True):
            embed.Encoder(model).texts(["a caption"])  # an image-only model fails now, not in hours
    if problems:
        raise GapDecompError(f"Nothing was embedded. Mend these first:{''.join(problems)}")
    return tables
