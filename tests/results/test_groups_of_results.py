"""``focal`` and ``reference`` are the levels whose difference a result reports."""

import pickle
from types import SimpleNamespace

import numpy as np
import pytest
from every_result import FOCAL, REFERENCE, D, G, Y, every_result, images, names

import gapdecomp
from gapdecomp.inputs.groups import Contrast
from gapdecomp.stored.core import with_contrast

# These compare methods or models over any number of groups, so they have no direction.
UNDIRECTED = ["table", "repairs", "leaderboard"]
SEVERAL = ["groups", "group sensitivity", "explain", "group audit", "screen of counts"]


def contrast_in_format_1(fields):
    return with_contrast(SimpleNamespace(**fields))["_contrast"]


def sides(result):
    return result.focal, result.reference


def test_every_result_of_two_groups_names_them_also_after_pickling():
    for name, (result, _) in every_result(1).items():
        if name not in [*UNDIRECTED, *SEVERAL]:
            assert sides(result) == (FOCAL, REFERENCE), name
            assert sides(pickle.loads(pickle.dumps(result))) == (FOCAL, REFERENCE), name


@pytest.mark.parametrize("count", [2, 3])
def test_a_result_by_group_has_a_focal_group_only_if_there_is_just_one(count):
    df = images(1)[0]
    df["region"] = np.resize(["north", "south", "west"][:count], len(df))
    options = {"group": "region", "reference": "south"}
    groups = gapdecomp.decompose_groups(f"{Y} ~ {D} | region", df, reference="south")
    screened = gapdecomp.screen(df, classes=D, **options)
    explained = gapdecomp.explain(df, truth=D, score="score", threshold=0.5, **options)
    for result in (groups, groups.sensitivity(), screened, explained):
        assert sides(result) == ("north" if count == 2 else None, "south")
    assert sides(groups["north"]) == ("north", "south")
    assert sides(gapdecomp.screen(df, classes=D, focal="north", **options)) == ("north", "south")


@pytest.mark.parametrize("levels", [("b", "a"), (1, 2), (1, 0), (False, True), ("no", "yes")])
def test_the_levels_are_the_columns_own_and_give_the_sign_of_the_gap(levels):
    df, vectors = images(6)
    x = names("taken_outdoors", 6)
    focal, reference = levels
    df[G] = np.where(df[G] == FOCAL, focal, reference)
    gap = df[Y][df[G] == focal].mean() - df[Y][df[G] == reference].mean()
    decomposed = gapdecomp.decompose(f"{Y} ~ {D} | {G}", df, reference=reference)
    mediated = gapdecomp.mediate(f"{Y} ~ {G}", df, mediator=x[0], reference=reference, bootstrap=0)
    assert [decomposed.params["total"], mediated.params["total"]] == pytest.approx([gap, gap])
    spread = gapdecomp.dispersion(vectors, df, group=G, attributes=x, reference=reference)
    audited = gapdecomp.audit(f"{Y} | {G}", df, reference=reference)
    screened = gapdecomp.screen(df, classes=D, group=G, reference=reference)
    sequels = [spread.regress(), spread.mediate(bootstrap=0), spread.erased(20)]
    for result in (decomposed, mediated, spread, audited, screened, *sequels):
        assert repr(sides(result)) == repr(levels), type(result)


def test_a_mediation_has_groups_only_if_x_is_a_pair(df):
    assert sides(gapdecomp.mediate("y ~ g", df, mediator="z", bootstrap=0)) == (1, 0)
    assert sides(gapdecomp.mediate("y ~ x", df, mediator="z", bootstrap=0)) == (None, None)


def test_the_results_of_dispersion_have_public_classes():
    results = every_result(1)
    assert type(results["erased"][0]) is gapdecomp.ErasedShares
    assert type(results["stacked"][0]) is gapdecomp.Regression
    assert type(results["placebo"][0]) is gapdecomp.Placebo


@pytest.mark.parametrize("inferred", [True, False])
@pytest.mark.parametrize(
    "levels",
    [("20-29", "30-39"), ("g=a", "g=b"), (-1, -2), (0.5, 2), (True, False), ("no", "yes")],
)
def test_the_groups_are_read_back_from_a_released_summary(levels, inferred):
    found = contrast_in_format_1({"_facts": {"Gap": str(Contrast("g", *levels, inferred))}})
    assert repr(sides(found)) == repr(levels)


def test_groups_that_a_released_summary_leaves_in_doubt_are_not_guessed():
    assert contrast_in_format_1({"_facts": {"Gap": "70 - 79 - young"}}) is None


def test_a_released_mediation_has_the_groups_of_x_and_not_of_a_mediator():
    notes = ["job is coded 1 for out and 0 for in.", "sex is coded 1 for m and 0 for f."]
    fields = {"_facts": {}, "_remarks": SimpleNamespace(notes=notes)}
    assert sides(contrast_in_format_1({**fields, "_x": "sex"})) == ("m", "f")
    assert contrast_in_format_1({**fields, "_x": "age"}) is None
