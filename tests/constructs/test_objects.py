"""Objects, as lists of names or as columns."""

import pandas as pd

import gapdecomp


def test_an_objects_column_matches_however_its_words_are_joined():
    df = pd.DataFrame({"tennis_racket": [1, 0, 0], "Sports-Ball": [0, 1, 0], "cat": [0, 0, 1]})
    assert gapdecomp.label(df, "exercise", objects=list(df))["exercise"].tolist() == [1, 1, 0]
    alone = gapdecomp.label(df, "exercise", objects="tennis_racket")
    assert alone["exercise"].tolist() == [1, 0, 0]
