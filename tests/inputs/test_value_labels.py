"""Stata's and SPSS's labelled numbers give the results of the numbers, under the labels' names."""

import numpy as np
import pandas as pd
import pyreadstat
import pytest
from helpers import assert_same, said, table

import gapdecomp
from gapdecomp import GapDecompError, audit, decompose, mediate

F = "hit ~ d | g"
DF = table().drop(columns=["kind", "place"])
DF["age"] = (40 + 9 * DF["x"]).round().clip(18, 55)
DF["rating"] = 2 ** (DF["x"] + 1.5).round().clip(0, 3)
RATING = {1: "poor", 2: "fair", 4: "good", 8: "great"}


@pytest.fixture(params=[pyreadstat.write_dta, pyreadstat.write_sav], ids=["stata", "spss"])
def labelled(request, tmp_path):
    def run(df=DF, **labels):
        request.param(df, str(tmp_path / "file"), variable_value_labels=labels)
        return gapdecomp.read_table(tmp_path / "file")

    return run


def test_one_label_does_not_turn_a_number_into_categories(labelled):
    result = decompose(F, labelled(age={55: "55 or more"}), covariates="age")
    assert_same(result, decompose(F, DF, covariates="age"))
    assert "55 = 55 or more" in said(result)


def test_codes_serve_as_outcome_and_class_and_labels_name_groups(labelled):
    data = labelled(hit={0: "wrong", 1: "right"}, d={0: "rest", 1: "cook"}, g={0: "m", 1: "f"})
    result = decompose(F, data, covariates="x")
    assert_same(result, decompose(F, DF, covariates="x"))
    assert "f - m" in said(result)
    assert "'d' is read by its codes: 0 = rest, 1 = cook" in said(result)
    for focal in ("m", 0, "0"):
        assert_same(decompose(F, data, focal=focal), decompose(F, DF, focal=0))
    assert_same(decompose(F, data[data["x"] > -1]), decompose(F, DF[DF["x"] > -1]))


def test_a_rating_keeps_its_uneven_codes(labelled):
    data = labelled(rating=RATING)
    assert_same(audit("rating | g", data), audit("rating | g", DF))
    assert_same(decompose("rating ~ d | g", data), decompose("rating ~ d | g", DF))
    options = {"mediator": "rating", "bootstrap": 0}
    assert_same(mediate("y ~ d", data, **options), mediate("y ~ d", DF, **options))
    with pytest.raises(GapDecompError, match="4 categories.*focal and reference"):
        mediate("y ~ rating", data, mediator="z")


@pytest.mark.parametrize("labels", [RATING, RATING | {2: "poor"}], ids=["distinct", "used twice"])
def test_a_fully_labelled_covariate_is_categorical_and_says_so(labelled, labels):
    data = labelled(rating=labels)
    result = decompose(F, data, covariates="rating")
    assert_same(result, decompose(F, DF, covariates="C(rating)"))
    assert "fitted as 4 categories; I(rating)" in said(result)
    assert_same(decompose(F, data, covariates="I(rating)"), decompose(F, DF, covariates="rating"))


def test_a_partly_labelled_group_is_named_by_its_labels(labelled):
    data = labelled(rating={1: "poor", 8: "great"})
    result = audit("y | rating", data, focal="great", reference=1)
    assert_same(result, audit("y | rating", DF, focal=8, reference=1))
    assert "great - poor" in said(result)


def test_yes_and_no_mean_what_they_say_whatever_their_codes(labelled):
    words = {1: "Yes", 2: "No"}
    data = labelled(DF.assign(hit=2 - DF["hit"], d=2 - DF["d"]), hit=words, d=words)
    assert_same(decompose(F, data), decompose(F, DF))


def test_a_class_coded_1_and_2_needs_untreated(labelled):
    data = labelled(DF.assign(d=2 - DF["d"]), d={1: "smoker", 2: "never"})
    with pytest.raises(GapDecompError, match="untreated="):
        decompose(F, data)
    for untreated in ("never", 2):
        assert_same(decompose(F, data, untreated=untreated), decompose(F, DF))


def test_what_spss_declares_missing_is_missing(tmp_path):
    refused = DF.assign(age=np.where(DF.index < 9, 99, DF["age"]))
    pyreadstat.write_sav(refused, str(tmp_path / "a"), missing_ranges={"age": [99]})
    assert gapdecomp.read_table(tmp_path / "a")["age"].isna().sum() == 9


def test_a_categorical_of_numbers_that_pandas_wrote_keeps_its_numbers(tmp_path):
    DF.assign(rating=pd.Categorical(DF["rating"].astype(int).astype(str))).to_stata(tmp_path / "a")
    assert_same(audit("rating | g", gapdecomp.read_table(tmp_path / "a")), audit("rating | g", DF))


@pytest.mark.parametrize(("no", "yes"), [(1, 2), (2, 1), (1, 0)])
def test_a_code_means_what_the_file_says_even_for_yes_and_no(labelled, no, yes):
    recoded = DF.assign(d=np.where(DF["d"], yes, no), g=np.where(DF["g"], yes, no))
    words = {no: "No", yes: "Yes"}
    data = labelled(recoded, d=words, g=words)
    assert_same(decompose(F, data, untreated=no, reference=str(no)), decompose(F, DF))
    result = mediate("y ~ d", data, mediator="x", bootstrap=0)
    assert_same(result, mediate("y ~ d", DF, mediator="x", bootstrap=0))
    assert "'d' is read by its labels, not its codes: 0 = No, 1 = Yes" in said(result)


def test_a_third_answer_does_not_turn_yes_and_no_round(labelled):
    answers = DF.assign(hit=(2 - DF["hit"]).mask(DF.index < 5, 9))
    data = labelled(answers, hit={1: "Yes", 2: "No", 9: "Refused"})
    with pytest.raises(GapDecompError, match="must hold numbers.*'Refused'"):
        audit("hit | g", data)
    assert_same(audit("hit | g", data[5:]), audit("hit | g", DF[5:]))


def test_spss_labels_text_codes_too(tmp_path):
    coded = DF.assign(g=np.where(DF["g"], "f", "m"))
    labels = {"g": {"f": "woman", "m": "man"}}
    pyreadstat.write_sav(coded, str(tmp_path / "a"), variable_value_labels=labels)
    result = audit("y | g", gapdecomp.read_table(tmp_path / "a"), reference="m")
    assert_same(result, audit("y | g", DF))
    assert "woman - man" in said(result)
