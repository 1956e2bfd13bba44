"""Ids and clusters keep their spelling, and find their vectors."""

import io
import unicodedata

import numpy as np
import pandas as pd
import pytest
from helpers import assert_same, said, table

import gapdecomp
from gapdecomp import GapDecompError, audit, decompose, embed

F = "y ~ d | g"
DF = table(240)
VECTORS = DF[["x", "z"]].to_numpy()
DOTTED = [f"{i // 12 + 1}.{i % 12 + 1}" for i in range(240)]


def saved(tmp_path, **columns):
    DF.assign(**columns).to_csv(tmp_path / "t.csv", index=False)
    return tmp_path / "t.csv"


def assert_joined(data, known):
    backwards = embed.Embeddings(known[::-1], VECTORS[::-1])
    expected = audit("y | g", DF, covariates=VECTORS)
    assert_same(audit("y | g", data, covariates=backwards), expected)
    by_id = pd.DataFrame(backwards.vectors, pd.Index(backwards.ids, name="id"))
    assert_same(audit("y | g", data, covariates=by_id), expected)


def test_dotted_clusters_stay_apart(tmp_path):
    data = gapdecomp.read_table(saved(tmp_path, hh=np.repeat(DOTTED[:120], 2)))
    truth = DF.assign(hh=np.arange(240) // 2)
    assert_same(decompose(F, data, cluster="hh"), decompose(F, truth, cluster="hh"))
    assert_same(audit("y | g", data, absorb="hh"), audit("y | g", truth, absorb="hh"))


def test_dotted_clusters_stay_apart_beside_whole_numbers(tmp_path, cli):
    path = saved(tmp_path, hh=np.repeat([*DOTTED[:119], "99"], 2))
    expected = decompose(F, DF, cluster=np.arange(240) // 2)
    assert_same(decompose(F, gapdecomp.read_table(path), cluster="hh"), expected)
    path = saved(tmp_path, hh=np.repeat([*DOTTED[:119], "9.01"], 2))  # which only a flag can save
    printed = cli("decompose", F, path, "--cluster", "hh", "--format", "csv").out
    np.testing.assert_allclose(
        pd.read_csv(io.StringIO(printed))["std_error"], expected.tidy()["std_error"]
    )


@pytest.mark.parametrize(
    ("written", "known"),
    [
        (DOTTED, DOTTED),
        ([f"{i / 100:.2f}" for i in range(240)],) * 2,
        ([f"{i:04d}" for i in range(240)],) * 2,
        ([f"{i}.0" for i in range(240)], list(range(240))),
        ([f"a\\{i}.jpg" for i in range(240)], [f"a/{i}.jpg" for i in range(240)]),
        (
            [f"é{i}" for i in range(240)],
            [unicodedata.normalize("NFD", f"é{i}") for i in range(240)],
        ),
    ],
    ids=["dotted", "fixed width", "zeros", "floats", "backslashes", "accents"],
)
def test_ids_in_a_file_find_their_vectors(tmp_path, written, known):
    assert_joined(gapdecomp.read_table(saved(tmp_path, id=written)), known)


def test_a_number_does_not_choose_between_two_spellings():
    data = DF.assign(id=[float(text) for text in DOTTED])
    with pytest.raises(GapDecompError, match="cannot tell '1.1', '1.10' apart"):
        audit("y | g", data, covariates=embed.Embeddings(DOTTED, VECTORS))


def test_one_blank_among_numbers_is_the_only_id_without_a_vector(tmp_path):
    data = gapdecomp.read_table(saved(tmp_path, id=[*range(239), None]))
    with pytest.raises(GapDecompError, match="1 of 240 ids.*blank or missing in 1 row.*row 240"):
        audit("y | g", data, covariates=embed.Embeddings(np.arange(240), VECTORS))


@pytest.mark.parametrize("pattern", ["{}.JPG", "photos/{}.jpg", "{}", "00{}.jpg"])
def test_a_near_miss_is_shown(pattern):
    data = DF.assign(id=[pattern.format(i + 5) for i in range(240)])
    vectors = embed.Embeddings([f"{i + 5}.jpg" for i in range(240)][::-1], VECTORS)
    with pytest.raises(GapDecompError, match=f"near miss: '{pattern.format(5)}' against '5.jpg'"):
        audit("y | g", data, covariates=vectors)


def test_clusters_that_differ_in_case_stay_apart_with_a_note():
    result = decompose(F, DF, cluster=np.array([f"{'aA'[i % 2]}{i // 4}" for i in range(240)]))
    assert_same(result, decompose(F, DF, cluster=np.arange(240) // 4 * 2 + np.arange(240) % 2))
    assert "('a0', 'A0'). As ids, they count as different" in said(result)


def test_a_test_image_is_not_trained_on_under_another_spelling():
    pool = DF.assign(id=[f"a/{i}" for i in range(240)])
    with pytest.raises(GapDecompError, match="overlaps the pool"):
        gapdecomp.compare_training(
            {"all": pool},
            embed.Embeddings(pool["id"], VECTORS),
            test=pool.assign(id=[f"a\\{i}" for i in range(240)]),
            formula="d | g",
        )


def test_a_bare_npy_matches_by_position(tmp_path, cli):
    np.save(tmp_path / "v.npy", VECTORS)
    vectors = embed.load(tmp_path / "v.npy")
    data = DF.assign(id=DF.index[::-1], y=DF["y"].mask(DF.index == 3))
    expected = audit("y | g", data, covariates=VECTORS)
    assert_same(audit("y | g", data, covariates=vectors), expected)
    path = saved(tmp_path, y=data["y"])
    printed = cli("audit", "y | g", path, "--embeddings", tmp_path / "v.npy", "--format", "csv").out
    np.testing.assert_allclose(pd.read_csv(io.StringIO(printed))["estimate"], expected.params)
    with pytest.raises(GapDecompError, match="240 vectors, but the table has 200 rows"):
        audit("y | g", data.head(200), covariates=vectors)
    with pytest.raises(GapDecompError, match="have no ids"):
        vectors.align([0, 1])
