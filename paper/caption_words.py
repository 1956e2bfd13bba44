"""Captions' words as attributes, less those that restate the group. Every list is model-written."""

import re

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS, CountVectorizer

from gapdecomp import datasets


def _listed(text):
    return set(text.split())


def _with_plurals(text):
    words = _listed(text)
    return words | {_plural(word) for word in words}


def _plural(word):
    if word.endswith("man") and word != "human":
        return word.removesuffix("man") + "men"
    return word + ("es" if word.endswith("s") else "s")


AGE_WORDS = {
    "children": _listed(
        "child children kid kids boy boys girl girls baby babies toddler toddlers infant"
    ),
    "adults": _listed("man men woman women adult adults lady ladies guy guys gentleman"),
}
# A writer uses these in place of the word that gives the group.
_ANYONE = _with_plurals("person people human individual")
ABOUT_GENDER = _ANYONE.union(
    _with_plurals(" ".join(set().union(*datasets.GENDER_WORDS.values()))),
    _with_plurals(
        "actress aunt auntie ballerina bachelor bloke bridesmaid cameraman chap cowboy cowgirl "
        "dad daddy dude duchess duke fella feminine fireman fisherman gal gent goddess grandad "
        "granddaughter grandma grandpa grandson granny groomsman heroine hostess lad lass lord "
        "madam maid maiden mama masculine mister mistress mommy monk mum mummy nephew niece nun "
        "papa policeman policewoman prince princess queen king salesman schoolboy schoolgirl sir "
        "uncle waiter waitress widow widower wives workman"
    ),
)
ABOUT_AGE = ABOUT_GENDER.union(
    *AGE_WORDS.values(),
    _with_plurals(
        "young younger youngster youth little small old older elder elderly senior aged middle "
        "teen teenage teenaged teenager adolescent infant newborn tot preschooler grown parent"
    ),
)


def age(text):
    """The one age group that a text names, if it names only one."""
    used = set(re.findall("[a-z]+", text.lower()))
    found = [group for group, words in AGE_WORDS.items() if words & used]
    return found[0] if len(found) == 1 else None


def columns(texts, banned, among=None, *, commonest=None, min_df=1):
    """A 0/1 column for each word that is not banned, or for those of them ``among`` some words.

    Equally common words enter the ``commonest`` alphabetically. scikit-learn's ``max_features``
    would leave that to the processor's sorting routine.
    """
    stop = sorted(ENGLISH_STOP_WORDS | banned | {"id", "age", "gender", "image"})
    counter = CountVectorizer(
        binary=True, stop_words=stop, token_pattern="[a-z]{2,}", min_df=min_df
    )
    counts = counter.fit_transform(texts)
    uses = dict(zip(counter.get_feature_names_out(), counts.sum(axis=0).flat, strict=True))
    words = sorted(sorted(uses, key=lambda word: (-uses[word], word))[:commonest])
    if among is not None:
        words = [word for word in among if word in words]
    counts = counts[:, [counter.vocabulary_[word] for word in words]].astype(np.int8)
    return pd.DataFrame(counts.toarray(order="F"), texts.index, words, copy=False)
