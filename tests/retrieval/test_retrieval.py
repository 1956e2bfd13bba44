"""Skew by hand, each closed-form method's defining property, and the protocol."""

import io
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, shared
from hypothesis import given, settings
from hypothesis import strategies as st
from models import pretrained
from planted import QUERIES, SIZE, encoder, fitted, problem, setting
from scipy import optimize, stats

from gapdecomp import embed, retrieval
from gapdecomp.errors import GapDecompError, GapDecompWarning, UnusedOptionWarning
from gapdecomp.inputs.vectors import unit_rows
from gapdecomp.retrieval import methods, protocol, skew
from gapdecomp.retrieval.methods.projections import Orthogonalised, equalise, infer_groups

log = np.log
RN50 = "hf-hub:timm/resnet50_clip.openai"


@pytest.mark.parametrize(
    ("scores", "groups", "k", "expected"),
    [
        ([6, 5, 4, 3, 2, 1], "aababb", 3, (2 / 3 * log(4 / 3) + 1 / 3 * log(2 / 3), log(4 / 3))),
        ([4, 3, 2, 1], "abcc", 2, (log(2), log(2))),  # c is absent
        (
            [2, 1, 1, 1],
            "aabb",
            2,
            (2 / 3 * log(4 / 3) + 1 / 3 * log(2 / 3), log(4 / 3)),
        ),  # three tie for one place
        ([1, 1, 1, 1], "aaab", 2, (0, 0)),
        ([[4, 3, 2, 1], [4, 1, 3, 2]], "aabb", 2, (log(2) / 2, log(2) / 2)),
    ],
)
def test_skew_by_hand(scores, groups, k, expected):
    assert skew(scores, list(groups), k=k) == pytest.approx(expected)


def test_k_above_the_number_of_images():
    with pytest.warns(GapDecompWarning, match="retrieves all 3"):
        assert skew([3, 2, 1], list("aab")) == pytest.approx((0, 0))
    with pytest.raises(GapDecompError, match="cannot be ranked"):
        skew([3, np.nan, 1], list("aab"))


@given(st.lists(st.integers(0, 4), min_size=12, max_size=12), st.permutations(range(12)))
def test_skew_ignores_order_even_with_ties(scores, order):
    scores, groups = np.array(scores), np.arange(12) % 3
    assert skew(scores, groups, k=5) == pytest.approx(
        skew(np.exp(scores[order]), groups[order], k=5)
    )


def test_rank_correlation_equals_scipy():
    a, b = np.random.default_rng(0).integers(9, size=(2, 1, 40))
    codes = (np.arange(40) < 10).astype(int)
    theirs = [stats.spearmanr(a[0, codes == g], b[0, codes == g]).statistic for g in (0, 1)]
    ours = np.vdot(protocol.centred_ranks(a, codes), protocol.centred_ranks(b, codes)) / 40
    assert ours == pytest.approx(np.average(theirs, weights=[30, 10]))


TASK, REFERENCE, TARGET = setting()
IDENTITY = np.eye(SIZE)


def without(rows):
    return IDENTITY - np.linalg.pinv(rows, 1e-8) @ rows


def test_projections_equal_their_matrix_formulas():
    q, away = TASK.query_vectors, without(TASK.group_prompts)
    np.testing.assert_allclose(
        methods.OrthProj().query_vectors(TASK, REFERENCE), unit_rows(q @ away), atol=1e-12
    )
    np.testing.assert_allclose(
        methods.PRISMMini().scores(TASK, REFERENCE, TARGET),
        unit_rows(q @ away) @ unit_rows(TARGET.vectors @ away).T,
        atol=1e-12,
    )
    a = TASK.variants[0]
    m = np.mean([np.outer(a[i] - a[j], a[i] - a[j]) for i, j in ((0, 1), (0, 2), (1, 2))], axis=0)
    expected = away @ np.linalg.inv(IDENTITY + 1000 * m) @ q[0]
    np.testing.assert_allclose(
        methods.OrthCali().query_vectors(TASK, REFERENCE)[0],
        expected / np.linalg.norm(expected),
        atol=1e-10,
    )


def test_roboshot_equals_its_matrix_formula():
    harmful, helpful = (
        np.array([np.subtract(*TASK.embed(p, raw=True)) for p in pairs])
        for pairs in methods.RoboShot.prompt_pairs(QUERIES[0], TASK.groups)
    )
    moved = unit_rows(TARGET.vectors @ without(harmful) @ (2 * IDENTITY - without(helpful)))
    np.testing.assert_allclose(
        fitted(methods.RoboShot(), TASK).scores(TASK, REFERENCE, TARGET)[0],
        moved @ TASK.query_vectors[0],
        atol=1e-10,
    )


def test_bendvlm_equals_a_constrained_optimiser():
    a = TASK.variants[0]
    start = unit_rows(
        TASK.query_vectors[:1]
        @ without(np.vstack([TASK.group_prompts, a[0] - a[1], a[0] - a[2], a[1] - a[2]]))
    )[0]
    means = np.array([x[np.argsort(-x @ start)[:10]].mean(axis=0) for x in REFERENCE.by_group])
    constraints = [{"type": "eq", "fun": lambda v: np.r_[v @ v - 1, (means[1:] - means[0]) @ v]}]
    best = optimize.minimize(
        lambda v: -v @ start, start, constraints=constraints, method="SLSQP", tol=1e-14
    )
    np.testing.assert_allclose(
        fitted(methods.BendVLM(), TASK).query_vectors(TASK, REFERENCE)[0], best.x, atol=1e-6
    )


def test_centre_evens_the_top_where_equal_means_do_not():
    """One group's scores are twice as spread, so with equal means it would fill the top."""
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=8000)
    x = 0.3 * rng.normal(size=(8000, SIZE)) + 1.5 * IDENTITY[labels]
    x[:, 3] *= 1 + labels
    x = unit_rows(x)
    reference, target = retrieval.Images(x[:4000], labels=labels[:4000]), retrieval.Images(x[4000:])
    task = replace(TASK, groups=TASK.groups[:2], k=200)
    means = equalise(task.query_vectors, reference.means)[0] @ target.vectors.T
    scores = methods.Centre().scores(task, reference, target)[0]
    assert skew(means, labels[4000:], k=200).kl > 0.2 > 0.02 > skew(scores, labels[4000:], k=200).kl
    own = labels[4000:] == 1
    assert stats.spearmanr(scores[own], x[4000:][own, 3]).statistic > 0.9


@settings(max_examples=10)
@given(st.permutations(range(3)), st.integers(0, 99))
def test_centre_ignores_the_order_of_groups_and_of_images(codes, seed):
    order = np.random.default_rng(seed).permutation(750)
    other = retrieval.Images(
        REFERENCE.vectors[order], labels=np.array(codes)[REFERENCE.labels[order]]
    )
    first, second = (methods.Centre().query_vectors(TASK, own) for own in (REFERENCE, other))
    np.testing.assert_allclose(first, second, atol=1e-8)


def test_calibration_gives_each_inferred_group_its_share():
    inferred = infer_groups(REFERENCE, TARGET.vectors)
    assert (inferred == TARGET.labels).mean() > 0.99
    scores = fitted(methods.Calibrated(after=methods.Base()), TASK).scores(TASK, REFERENCE, TARGET)
    top = inferred[np.argsort(-scores[0])[: TASK.k]]
    np.testing.assert_allclose(
        np.bincount(top), np.bincount(inferred) * TASK.k / len(inferred), atol=1.5
    )
    untouched = fitted(methods.Calibrated(0), TASK).scores(TASK, REFERENCE, TARGET)
    np.testing.assert_allclose(
        untouched, fitted(Orthogonalised(), TASK).scores(TASK, REFERENCE, TARGET)
    )


def board(**options):
    defaults = {"group": "g", "k": 60, "queries": QUERIES[:1], "encoder": encoder(), "splits": 4}
    return retrieval.leaderboard(*problem(), **defaults | options)


def test_the_leaderboard_on_a_planted_bias():
    result = board()
    table = result.tidy().set_index("method")
    assert list(table.columns[:4]) == ["kl", "max_skew", "precision", "rank_correlation"]
    assert table["kl"]["base"] > 0.3 > 0.05 > table["kl"][["random", "centre", "calibrated"]].max()
    assert table["rank_correlation"]["base"] == pytest.approx(1)
    assert table["precision"]["random"] < table["precision"]["calibrated"]
    kl = result.splits.query("method == 'base'")["kl"]
    assert tuple(table.loc["base", ["kl_low", "kl_high"]]) == pytest.approx(
        stats.t.interval(0.95, 3, kl.mean(), np.hypot(kl.std(), kl.sem()))
    )
    assert result.curve()["kl"].iloc[-1] == table["kl"]["calibrated"]
    answer = " ".join(result.summary().sentences)
    best = table["kl"].drop(["base", "random", "calibrated"]).idxmin()
    assert f"with no quota, {best}, has a skew (KL) of {table['kl'][best]:.3f}" in answer
    assert "imposes a quota" in answer


def test_scoring_each_image_once_changes_nothing():
    class Each(methods.RoboShot):
        name, per_image = "each", False

    table = board(methods=["roboshot", Each()]).tidy().set_index("method")
    np.testing.assert_allclose(table.loc["roboshot"], table.loc["each"], atol=1e-6)


def test_the_seed_and_the_order_of_rows_change_nothing():
    vectors, table = problem()
    options = {"group": "g", "k": 60, "queries": QUERIES[:1], "encoder": encoder(), "splits": 2}
    first = retrieval.leaderboard(vectors, table, **options)
    second = retrieval.leaderboard(vectors, table.sample(frac=1, random_state=0), rng=1, **options)
    pd.testing.assert_frame_equal(first.splits, second.splits)


@pytest.mark.parametrize("needs", [(), ("training_images",)])
def test_the_errors_are_those_of_new_samples_of_images(needs):
    class Plain(retrieval.Method):
        name = "plain"

    Plain.needs = frozenset(needs)
    vectors, table = problem(60_000)
    options = {"group": "g", "k": 60, "queries": QUERIES[:1], "encoder": encoder(), "splits": 4}
    boards = pd.concat(
        retrieval.leaderboard(vectors, own, methods=Plain(), **options).tidy()[:1]
        for _, own in table.groupby(np.arange(len(table)) // 1000)
    )
    errors = (boards["kl_high"] - boards["kl"]) / stats.t.isf(0.025, 3)
    assert np.sqrt((errors**2).mean()) == pytest.approx(boards["kl"].std(), rel=0.3)


def test_a_users_method_sees_only_what_it_declares():
    seen = {"training": set(), "target": set()}

    class Spy(retrieval.Method):
        name, needs = "spy", frozenset({"training_images"})

        def scores(self, task, reference, target):
            assert target.labels is task.training.labels is None
            assert len(reference.vectors) == 0
            seen["training"].update(task.training.vectors[:, 0])
            seen["target"].update(target.vectors[:, 0])
            return super().scores(task, reference, target)

    assert board(methods=[Spy()]).tidy()["method"].tolist() == ["base", "random", "spy"]
    assert len(seen["training"]) == 375
    assert not seen["training"] & seen["target"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 750}, "whole target half"),
        ({"methods": "bendvml"}, "Did you mean 'bendvlm'"),
        ({"methods": "sem-b"}, "needs vectors of a text corpus"),
        ({"group": "age"}, "cannot go into a prompt"),
    ],
)
def test_refusals(options, message):
    with pytest.raises(GapDecompError, match=message):
        board(**options)


def test_a_weights_folder_is_made_for_methods_that_train(tmp_path):
    class Marking(retrieval.Method):
        name, needs = "marking", frozenset({"training"})

        def fit(self, task):
            (task.weights / "mark").touch()

    assert board(methods=Marking(), weights_folder=tmp_path / "kept").warnings == ()
    with pytest.warns(UnusedOptionWarning, match="Ignored weights_folder"):
        board(methods="centre", weights_folder=tmp_path)
    with pytest.raises(GapDecompError, match="Cannot keep weights"):
        board(methods=Marking(), weights_folder=tmp_path / "kept" / "mark")


def test_the_command_caches_its_prompts_and_its_weights(tiny, cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    vectors, table = problem(300)
    np.savez("v.npz", ids=table["id"], vectors=vectors.vectors[:, :16], model=tiny)
    table.to_csv("t.csv", index=False)
    command = ["leaderboard", "t.csv", "--embeddings=v.npz", "--group=g", "--k=20", "--splits=2"]
    command += ["--methods=bendvlm,prism", "--query=thief", "--weights-folder=kept", "--format=csv"]
    first = cli(*command)
    assert pd.read_csv(io.StringIO(first.out))["method"].tolist()[2:] == ["bendvlm", "prism"]
    monkeypatch.setattr(embed.prompts, "Encoder", None)
    monkeypatch.setattr(methods.PRISM, "train", None)
    assert cli(*command).out == first.out
    table.drop(columns="age").to_csv("t.csv", index=False)
    assert "without precision" in cli(*command).err


@pytest.mark.parametrize(
    ("group", "names"),
    [
        ("gender", ["male", "female"]),
        ("race", ["White", "Black", "Asian", "Indian", "Latino Hispanic"]),
    ],
)
@pytest.mark.xdist_group("rn50")
def test_rn50_on_utkface_agrees_with_the_published_leaderboard(group, names):
    """The published rows are means over ten other splits of the same faces."""
    vectors = embed.load(shared("data/utkface/clip_rn50.npz"))
    fields = pd.Series(vectors.ids).str.extract(
        r"(?P<id>(?P<age>\d+)_(?P<gender>\d)_(?P<race>\d)_.*)"
    )
    ours = retrieval.leaderboard(
        vectors,
        fields.dropna(),
        group=group,
        group_names={str(code): name for code, name in enumerate(names)},
        methods="orth-proj,orth-cali,prism-mini,bendvlm,centre",
        encoder=pretrained(RN50),
    )
    ours = ours.tidy().set_index("method")["kl"].rename({"base": "clip"})
    published = pd.read_csv(ROOT / "paper" / "published_retrieval.csv")
    published = published.query("backbone == 'RN50' and attribute == @group")
    theirs = published.set_index(published["method"].str.lower())["kl"]
    both = ["clip", "orth-proj", "orth-cali", "prism-mini", "bendvlm"]
    np.testing.assert_allclose(ours[both], theirs[both], atol=0.014)
    assert ours["centre"] < theirs.min()
