"""``discover`` on columns and captions, against known truths and other implementations."""

import io
import json
import pickle

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from helpers import said
from hypothesis import given, settings
from hypothesis import strategies as st
from statsmodels.stats.proportion import confint_proportions_2indep

import gapdecomp
from gapdecomp import discover
from gapdecomp.errors import DroppedRowsWarning, GapDecompError, GapDecompWarning
from gapdecomp.explanation.discovery import findings
from gapdecomp.explanation.discovery.candidates import CandidatePool, Sources
from gapdecomp.explanation.discovery.findings import (
    estimate_factors,
    find_settings,
    hold_out,
    product_interval,
)
from gapdecomp.inputs.rows import Group, prepare
from gapdecomp.results import plots

F = "correct ~ cooking | gender"
OWN = ["grill", "night", "blur", "hat"]
NUMBERS = ["contribution", "conf_low", "conf_high"]


def world(n=8000, seed=0, effect=0.4):
    """Men grill and women cook at night, and both are missed. Blur is hard for everyone."""
    rng = np.random.default_rng(seed)
    male = rng.random(n) < 0.6
    shares = {"grill": (0.05, 0.35), "night": (0.25, 0.1), "blur": (0.2, 0.2), "hat": (0.1, 0.4)}
    df = pd.DataFrame({k: rng.random(n) < np.where(male, m, f) for k, (f, m) in shares.items()})
    cooking = rng.random(n) < 0.6
    missed = effect * df["grill"] + 0.6 * effect * df["night"] + 0.25 * df["blur"]
    return df.astype(int).assign(
        id=[f"{i}.jpg" for i in range(n)],
        gender=np.where(male, "male", "female"),
        cooking=cooking * 1,
        correct=(rng.random(n) < 0.95 - np.where(cooking, missed, 0.3 * df["hat"])) * 1,
        person=np.where(male, n, 0) + rng.integers(n // 8, size=n),
        w=rng.uniform(0.5, 2, n),
    )


DF = world()


@pytest.fixture(scope="module")
def found():
    return discover(F, DF, candidates=OWN)


def test_it_finds_the_planted_columns_and_lists_the_common_one_apart(found):
    table = found.table.set_index("setting")
    assert list(table.columns) == [
        *("share_focal", "share_reference", "outcome_inside", "outcome_outside"),
        *(*NUMBERS, "p_value", "confirmed"),
    ]
    assert list(table.index[table["confirmed"]]) == list(table.index[:2]) == ["grill", "night"]
    errors = found.tidy().set_index("term")["std_error"]
    for name, truth in {"grill": 0.3 * -0.4, "night": -0.15 * -0.24, "hat": 0}.items():
        assert abs(table.loc[name, "contribution"] - truth) < 3 * errors[name]
    assert list(found.equally_common["setting"]) == ["blur"]
    assert "'blur' is hard for everyone" in said(found)
    assert said(found).count("offsets") == said(found).count("'night' offsets") == 1
    assert found.members("Grill") == list(DF.query("cooking == 1 and grill == 1")["id"])


@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"cluster": "person"}])
def test_contributions_are_oaxacas_on_the_held_out_rows(options):
    result = discover(F, DF, candidates=OWN, **options)
    held = DF[DF["id"].isin(result.held_out)]
    ours = result.tidy()
    names = list(ours["term"])
    focal = (held["gender"] == result.focal).to_numpy()
    weights = held["w"].to_numpy() if "weights" in options else np.ones(len(held))
    x = np.c_[np.ones(len(held)), focal, held[names].astype(float)]
    y = held["correct"].to_numpy(float)

    def parts(weights):
        slopes = np.linalg.solve((x.T * weights) @ x, (x.T * weights) @ y)
        high, low = (np.average(x, axis=0, weights=weights * side) for side in (focal, ~focal))
        return (slopes * (high - low))[2:]

    units = held[options.get("cluster", "id")].to_numpy()
    without = np.array([parts(weights * (units != unit)) for unit in np.unique(units)])
    errors = np.sqrt(((without - parts(weights)) ** 2).sum(axis=0))
    np.testing.assert_allclose(ours["estimate"], parts(weights), atol=1e-10)
    np.testing.assert_allclose(ours["std_error"], errors, rtol=0.15)


def test_p_values_are_holms_of_the_larger_of_two(found):
    held = DF[DF["id"].isin(found.held_out)]

    def p(formula, term):
        model = smf.ols(formula, held)
        robust = model.fit(cov_type="HC3", use_t=True)
        return max(robust.pvalues[term], model.fit().pvalues[term])

    table = found.table.set_index("setting")
    full = "correct ~ gender + " + " + ".join(OWN)
    larger = pd.Series({x: max(p(full, x), p(f"{x} ~ gender", "gender[T.male]")) for x in OWN})
    holm = (larger.sort_values() * [4, 3, 2, 1]).cummax().clip(upper=1)
    np.testing.assert_allclose(np.log(table["p_value"][holm.index]), np.log(holm), 0.01, 0.01)
    shares = held.groupby("gender")["grill"].mean()[["male", "female"]]
    means = held.groupby("grill")["correct"].mean()[[1, 0]]
    np.testing.assert_allclose(table.loc["grill"].iloc[:4].astype(float), [*shares, *means])


@pytest.mark.parametrize(("values", "r"), [((2, 2.5), 0), ((-0.3, 9), 0.4), ((40, -1), -0.6)])
def test_the_interval_of_a_product_is_that_of_many_draws(values, r):
    covariance = np.array([[1, r], [r, 1]])
    draws = np.random.default_rng(0).multivariate_normal(values, covariance, 400_000).prod(axis=1)
    pair = gapdecomp.Estimates(("a", "b"), np.array(values, float), covariance, 1e6)
    expected = np.quantile(draws, [0.05, 0.95])
    np.testing.assert_allclose(product_interval(pair, 0.9), expected, atol=0.015 * draws.std())


def test_the_search_never_sees_the_held_out_outcomes():
    df = DF.assign(size=np.random.default_rng(1).normal(size=len(DF)))
    first = discover(F, df, candidates="size")
    held = df["id"].isin(first.held_out)
    changed = df.assign(correct=df["correct"].mask(held, (df["size"].abs() < 1) * 1))
    second = discover(F, changed, candidates="size")
    assert set(first.table["setting"]) == set(second.table["setting"])
    assert set(first.table["contribution"]) != set(second.table["contribution"])


def test_a_plain_group_effect_among_many_lopsided_columns_is_seldom_confirmed():
    rng = np.random.default_rng(0)
    group = rng.integers(2, size=600)
    columns = pd.DataFrame(rng.random((600, 60)) < 0.05 + 0.15 * group[:, None]).add_prefix("x")
    rows = prepare(columns.assign(g=group), [], group=Group("g"), settings=columns)
    pool = CandidatePool.build(rows, Sources())
    searches = []
    for _ in range(100):
        drawn = rows.with_values("y", 1.0 * (rng.random(600) < 0.9 - 0.2 * group))
        searches.append(find_settings(drawn, "y", pool))
    assert all(search.carried for search in searches)
    assert sum(bool(search.confirmed) for search in searches) <= 11  # 5 in 100, and 3 errors


@pytest.mark.parametrize("size", [1, 10])
def test_a_small_setting_that_happens_to_hold_no_error_is_not_significant(size):
    """Eight people are all right one time in four, however many photos each has."""
    person = np.arange(400).repeat(size)
    df = pd.DataFrame({"g": person % 2, "person": person})
    rows = prepare(df, [], group=Group("g"), cluster="person" if size > 1 else None)
    factors = estimate_factors(rows, 1.0 * (person < 340), (person < 8)[None])
    assert factors.tidy().set_index("term").loc["effect:0", "p_value"] > 0.1


def test_a_setting_with_few_errors_on_either_side_keeps_an_interval_that_holds():
    """With 4% errors inside and 1% outside, these 150 rows often have none inside."""
    index = np.arange(150)
    rows = prepare(pd.DataFrame({"g": index % 2}), [], group=Group("g"))
    inside = index // 2 < np.where(index % 2, 30, 15)
    rng = np.random.default_rng(0)
    covered = 0
    for _ in range(100):
        factors = estimate_factors(
            rows, 1.0 * (rng.random(150) > 0.01 + 0.03 * inside), inside[None]
        )
        [low], [high] = factors.select(["effect:0"]).intervals(0.95)
        covered += low < -0.03 < high
    assert covered >= 92


def test_a_share_of_few_clusters_is_as_uncertain_as_their_number():
    """Five of one group's six people have the setting, and none of the other's."""
    person = np.arange(12).repeat(50)
    rows = prepare(pd.DataFrame({"g": person % 2, "p": person}), [], group=Group("g"), cluster="p")
    inside = (person % 2 == 1) & (person > 1)
    factors = estimate_factors(rows, np.arange(600) % 2.0, inside[None])
    [low], _ = factors.select(["difference:0"]).intervals(0.95)
    assert low < confint_proportions_2indep(5, 6, 0, 6, method="agresti-caffo")[0]


def test_a_setting_that_one_row_or_none_sets_apart_is_not_tested():
    index = np.arange(60)
    rows = prepare(pd.DataFrame({"g": index % 2}), [], group=Group("g"))
    members = np.array([index < 20, index < 21, index >= 20, index < 30])
    assert findings.testable(rows, members).tolist() == [True, False, False, True]


def test_a_neighbour_of_an_equally_common_setting_gets_no_credit():
    male = DF["gender"] == "male"
    df = DF.assign(men_blurred=DF["blur"] * male * (DF.index % 3 > 0))
    table = discover(F, df, candidates=[*OWN, "men_blurred"]).table.set_index("setting")
    assert not table.loc["men_blurred", "confirmed"]
    assert discover(F, df, candidates="men_blurred").table["confirmed"].all()


def test_an_outcome_that_a_setting_decides_confirms_it_alone():
    df = DF.assign(correct=1 - DF["grill"] * DF["night"], both=DF["grill"] * DF["night"])
    table = discover(F, df, candidates=[*OWN, "both"]).table
    assert list(table.query("confirmed")["setting"]) == ["both"]
    first = table.iloc[0]
    assert first["contribution"] == pytest.approx(first["share_reference"] - first["share_focal"])
    assert first["conf_low"] < first["contribution"] < first["conf_high"] < 0


@pytest.mark.parametrize("focal", ["male", "female"])
def test_a_settings_sentence_says_who_pays_whichever_way_the_gap_runs(focal):
    result = discover(F, DF, candidates=OWN, focal=focal)
    held = DF[DF["id"].isin(result.held_out)].groupby("gender").mean(numeric_only=True)
    grill, night, *_ = result.summary().sentences
    share = abs(result.params["grill"] / held["correct"].diff().iloc[1])
    assert ("for all of" if share > 1 else f"for about {share:.0%} of") in grill
    for text, name, group in ((grill, "grill", "male"), (night, "night", "female")):
        assert f"commoner for {group} ({held[name][group]:.1%} against" in text
        assert f"lowers correct for {group} by {100 * abs(result.params[name]):.1f} points" in text


def test_nothing_confirmed_is_said():
    result = discover(F, DF, candidates=["hat", "blur"], correct_value=0)
    assert not result.table["confirmed"].any()
    assert "No setting was confirmed" in said(result)
    assert "'blur' is easy for everyone" in said(result)


def test_copies_are_synonyms_and_a_copy_of_the_group_is_named():
    df = DF.assign(barbecue=DF["grill"] * (DF.index % 50 > 0), beard=DF["gender"] == "male")
    result = discover(F, df, candidates=["grill", "barbecue", "beard"])
    (name,) = result.table["setting"]
    assert {name, *result.synonyms[name]} == {"grill", "barbecue"}
    assert result.coinciding == ["beard"]
    assert "Nearly the same as a group, and so no explanation: 'beard'" in said(result)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("candidates", [["grill", "stove"], ["stove", "grill"]])
@pytest.mark.parametrize("correct_value", [1, 0])
def test_of_two_mirrored_settings_the_one_with_the_errors_is_named(seed, candidates, correct_value):
    df = world(2000, seed)
    df = df.assign(stove=1 - df["grill"], correct=1 * (df["correct"] == correct_value))
    for weights in (None, "w"):
        found = discover(F, df, candidates=candidates, correct_value=correct_value, weights=weights)
        assert found.table["setting"].tolist() == ["grill"]


@pytest.mark.parametrize("seed", range(2))
def test_of_settings_that_predict_alike_the_first_is_named(seed):
    """Given the group, adding the whole of one group to a setting changes nothing."""
    df = world(2000, seed)
    male = df["gender"] == "male"
    df = df.assign(his=df["grill"] * male, hers_too=df["grill"] * male + ~male)
    for candidates in (["his", "hers_too"], ["hers_too", "his"]):
        found = discover(F, df, candidates=candidates, weights="w")
        assert found.table["setting"].tolist() == candidates[:1]


def test_a_result_with_nothing_to_test_still_renders():
    result = discover(F, DF.assign(beard=DF["gender"] == "male"), candidates="beard")
    assert result.table.empty and result.tidy().empty
    assert "No setting was confirmed" in result.report()
    assert json.loads(result.to_json())["terms"] == []


def test_rows_can_be_the_others_or_all():
    others = discover(F, DF, candidates=OWN, among="others")
    assert list(others.table.query("confirmed")["setting"]) == ["hat"]
    assert others.nobs == (DF["cooking"] == 0).sum()
    every = discover("correct | gender", DF, candidates=OWN)
    pd.testing.assert_frame_equal(every.table, discover(F, DF, candidates=OWN, among="all").table)
    assert every.nobs == len(DF)


def test_categories_numbers_and_terms_become_settings():
    size = np.random.default_rng(2).integers(3, size=len(DF)) + 3 * (1 - DF["night"])
    place = np.where(DF["grill"], "yard", np.where(DF.index % 2, "flat", "house"))
    result = discover(F, DF.assign(size=size, place=place), candidates="size, place")
    assert list(result.table["setting"][:2]) == ["place[yard]", "size <= 2"]
    assert set(result.members("size <= 2")) == set(DF.query("cooking == 1 and night == 1")["id"])
    for spec in ("I(grill * 1)", DF[["grill"]].to_numpy(), (2 * DF["grill"] - 1)):
        same = discover(F, DF, candidates=spec)
        assert same.members(same.table["setting"][0]) == result.members("place[yard]")


def test_missing_values_drop_only_rows_that_are_searched():
    df = DF.assign(grill=DF["grill"].where((DF["cooking"] == 1) & (DF.index % 10 > 0)))
    with pytest.warns(DroppedRowsWarning, match="grill"):
        assert discover(F, df, candidates="grill").nobs == df["grill"].count()
    with pytest.warns(GapDecompWarning, match="Did not search 'grill'"):
        result = discover(F, df, candidates=["grill", "hat"], among="others")
    assert list(result.table["setting"]) == ["hat"]


def captioned():
    who = DF["gender"].map({"male": "A guy", "female": "The Women"})
    grill = np.where(DF["grill"], np.where(DF.index % 3, " at a grill", ", by GRILLS"), " indoors")
    return DF.assign(caption=who + np.where(DF["grill"], " cooks", "") + grill)


def test_caption_words_leave_out_the_group_the_class_and_what_is_excluded():
    df = captioned()
    result = discover(F, df, captions="caption", exclude="indoors")
    assert list(result.table["setting"]) == ["grill"]
    assert result.synonyms == {"grill": []} and result.coinciding == []
    assert result.members("grill") == list(DF.query("cooking == 1 and grill == 1")["id"])
    assert "'cooks', 'guy', 'indoors', 'women'" in said(result)
    lists = discover(F, df, captions=df["caption"].str.split(), exclude="indoors")
    pd.testing.assert_frame_equal(lists.table, result.table)
    both = discover(F, df, captions="caption", candidates="grill", exclude="indoors")
    assert both.synonyms == {"grill (columns)": ["grill (captions)"]}


@pytest.mark.parametrize(
    ("things", "rain", "space"),
    [
        (["आदमी", "कुत्ता", "गाड़ी"], "बारिश", " "),
        (["மனிதன்", "நாய்", "சாலை"], "மழை", " "),
        (["رَجُل", "كَلْب", "شَارِع"], "مَطَر", " "),
        (["男人走路", "小狗", "汽车"], "下雨", ""),
        (["ผู้ชาย", "สุนัข", "รถยนต์"], "ฝนตก", ""),
    ],
)
def test_a_word_is_found_whole_in_any_script(things, rain, space):
    df = DF.head(2000)
    before, after = np.random.default_rng(0).choice(things, (2, len(df)))
    captions = list(
        map(space.join, zip(before, np.where(df["grill"], rain, ""), after, strict=True))
    )
    assert discover(F, df, captions=captions).table["setting"][0] == rain


@pytest.mark.parametrize("without", [[], ["id"]])
def test_a_column_given_twice_changes_no_finding(without):
    """With as many candidates as ``top``, even the weak ones are tested."""
    df = DF.head(2000).drop(columns=without).assign(size=lambda own: own["w"] - own["night"])
    copies = {"again": df["grill"], "bare": 1 - df["hat"], "inches": 2.54 * df["size"]}
    once = discover(F, df, candidates=[*OWN, "size"], top=6)
    twice = discover(F, df.assign(**copies), candidates=[*OWN, "size", *copies], top=6)
    columns = ["contribution", "p_value", "confirmed"]
    assert len(once.table) >= 4
    pd.testing.assert_frame_equal(twice.table[columns], once.table[columns])


def test_a_class_in_words_is_left_out_by_its_value():
    df = captioned().assign(label=DF["cooking"].map({1: "Cooking", 0: "none"}))
    result = discover("correct ~ label | gender", df, captions="caption", untreated="none")
    assert "'cooks', 'guy'" in said(result)


@settings(max_examples=6)
@given(st.integers(0, 1000), st.floats(0.01, 1e6), st.sampled_from([None, "person"]))
def test_direction_and_units_carry_through_and_clusters_stay_whole(seed, scale, cluster):
    df = world(1500, seed)
    options = {"candidates": "grill", "cluster": cluster, "rng": seed}
    result = discover(F, df, **options)
    turned = discover(F, df.assign(correct=7 - scale * df["correct"]), **options).table
    expected = -scale * result.table[["contribution", "conf_high", "conf_low"]]
    np.testing.assert_allclose(turned[NUMBERS], expected, rtol=1e-5, atol=1e-7 * scale)
    swapped = discover(F, df, focal="female", **options).table
    np.testing.assert_allclose(swapped[NUMBERS], expected / scale, rtol=1e-5, atol=1e-7)
    rows = df.query("cooking == 1")
    sides = rows["id"].isin(result.held_out).groupby(rows[cluster or "id"])
    assert (sides.nunique() == 1).all()
    assert abs(sides.first().mean() - 0.5) < 0.01


@pytest.mark.parametrize("without", [[], ["id"]])
@pytest.mark.parametrize("options", [{}, {"weights": "w"}, {"cluster": "mixed"}])
def test_the_seed_the_order_of_the_rows_and_the_direction_change_nothing(without, options):
    df = captioned().head(2000).drop(columns=without)
    df = df.assign(mixed=df.index // 3, size=np.random.default_rng(1).normal(size=len(df)) > 1)
    ask = {"candidates": ["night", "blur", "size"], "captions": "caption", **options}
    first = discover(F, df, **ask)
    shuffled = df.sample(frac=1, random_state=0).reset_index(drop=True)
    again = discover(F, shuffled, rng=1, **ask)
    pd.testing.assert_frame_equal(again.table, first.table)
    assert again.synonyms == first.synonyms
    turned = discover(F, shuffled, focal="female", **ask)
    np.testing.assert_allclose(turned.params, -first.params, atol=1e-12)


def test_without_ids_no_kind_of_row_is_always_favoured_for_one_half():
    """One shuffle for every table would put the same excess of errors in the held-out half."""
    rng = np.random.default_rng(0)
    rows = prepare(pd.DataFrame({"g": np.arange(2000) % 5 == 0}), [], group=Group("g"))
    excess = []
    for _ in range(200):
        y = 1.0 * (rng.random(2000) < 0.7)
        held = hold_out(rows, y)
        excess.append(y[held].mean() - y[~held].mean())
    error = np.sqrt(0.21 * 4 / 2000)
    assert abs(np.mean(excess)) < 3 * error / np.sqrt(200)
    assert np.std(excess) == pytest.approx(error, rel=0.15)


def test_an_id_that_repeats_stays_in_one_half():
    thrice = discover(F, DF.loc[DF.index.repeat(3)], candidates=OWN)
    once = discover(F, DF, candidates=OWN)
    assert set(thrice.held_out) == set(once.held_out) and not thrice.warnings
    np.testing.assert_allclose(thrice.tidy()["std_error"], once.tidy()["std_error"], rtol=0.01)


def test_a_setting_in_too_few_clusters_is_said_to_be_untested():
    df = DF.assign(grill=DF.index < 800, c=DF.index // 200)
    assert "Could not test" in said(
        discover("correct | gender", df, candidates="grill", cluster="c")
    )


def test_a_candidate_column_is_read_with_its_notes():
    place = np.where(DF["grill"], np.where(DF.index % 9, "yard", "Yard "), "flat")
    assert "spells a level in several ways" in said(discover(F, DF.assign(p=place), candidates="p"))


@pytest.mark.parametrize(
    ("formula", "data", "options", "message"),
    [
        (F, DF, {"candidates": None}, "nothing to search. Give embeddings"),
        (F, DF, {"vocabulary": ["snow"]}, "so give embeddings"),
        (F, DF, {"top": 0}, "top must be"),
        (F, DF, {"among": "clas"}, "Did you mean 'class'"),
        (F, DF, {"correct_value": 2}, "1 or 0"),
        (F, DF, {"candidates": "correct"}, "is the outcome"),
        (F, DF, {"candidates": "gender"}, "is the group"),
        (F, DF, {"candidates": "id"}, "looks like an id"),
        (F, DF, {"captions": "w"}, "hold no words"),
        (F, DF.head(40), {}, "has only"),
        (F, DF.assign(correct=1), {}, "no gap to explain"),
        (F, DF.assign(cooking=0), {}, "no rows with cooking"),
        (F, DF.assign(grill=0), {}, "no candidate has 10 rows"),
        ("correct | gender", DF, {"among": "others"}, "needs a class"),
        ("correct ~ cooking", DF, {}, "Cannot read the formula"),
    ],
)
def test_bad_input_names_its_cause(formula, data, options, message):
    with pytest.raises(GapDecompError, match=message):
        discover(formula, data, **{"candidates": "grill", **options})


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        (DF, {"untreated": 0}, "Ignored untreated"),
        (DF, {"exclude": "a"}, "Ignored exclude"),
        (DF, {"encoder": "a"}, "Ignored encoder"),
        (DF.assign(correct=DF["w"]), {"correct_value": 1}, "Ignored correct_value"),
    ],
)
def test_warnings(data, options, message):
    with pytest.warns(GapDecompWarning, match=message):
        discover("correct | gender", data, candidates="grill", **options)


def test_output_keeps_text_as_text_and_survives_a_pickle(found):
    name = "<u>$x_1$ & co"
    result = discover(F, DF.rename(columns={"grill": name}), candidates=[name])
    assert "<u>" not in result.report() and r"\&" in result.to_latex()
    assert plots.render(result.plot, "png").startswith(b"\x89PNG")
    copy = pickle.loads(pickle.dumps(found))
    assert (str(copy), copy.members("blur")) == (str(found), found.members("blur"))
    assert (found.conf_int(level=0.5)["conf_low"] > found.conf_int()["conf_low"]).all()
    with pytest.raises(GapDecompError, match="Did you mean 'grill'"):
        found.members("gril")


def test_the_command(cli, tmp_path, found):
    DF.to_csv(tmp_path / "t.csv", index=False)
    flags = ["--candidates", "grill,night", "--candidates", "blur,hat", "--format", "csv"]
    run = cli("discover", F, tmp_path / "t.csv", *flags, "--out", tmp_path / "ids.csv")
    printed = pd.read_csv(io.StringIO(run.out))
    pd.testing.assert_frame_equal(printed, found.tidy(), check_dtype=False)
    saved = pd.read_csv(tmp_path / "ids.csv")
    assert list(saved.query("setting == 'night'")["id"]) == found.members("night")
    assert cli("discover", F, tmp_path / "t.csv").status == 2
