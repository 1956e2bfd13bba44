"""The analyses give the same results in turn, on threads, in processes and on Dask's workers."""

import json
import pickle

import joblib
import numpy as np
import pandas as pd
import pytest
from models import needs

import gapdecomp
from gapdecomp.inference.jobs import gather

pytestmark = pytest.mark.xdist_group("analyses_on_workers")
FORMULA = "correct ~ cooking | gender"
BY_SITE = "correct ~ cooking | site"
X = ["outdoors", "age"]


def simulated():
    df, vectors = gapdecomp.datasets.simulate_cooking(4000, vectors=True)
    rng = np.random.default_rng(0)
    df["age"] = rng.normal(size=len(df))
    df["person"] = np.arange(len(df)) // 2
    df["site"] = df["gender"].astype(str) + rng.choice([" east", " west"], len(df))
    df.loc[:5, "site"] = "thin"
    df["dish"] = rng.choice(["bread", "rice", "soup"], len(df))
    df["said"] = df["cooking"].where(df["correct"] == 1, 1 - df["cooking"])
    df["score"] = rng.normal(df["cooking"] * (2 - 2 * df["outdoors"]), 0.5)
    df["cut"] = (df["score"] > 1).astype(int)
    df["caption"] = np.where(df["outdoors"] == 1, "a garden", "a room")
    return df, vectors


DF, VECTORS = simulated()


def classes():
    return gapdecomp.decompose("correct ~ dish | gender", DF, covariates=X, bootstrap=200)


def groups(**options):
    return gapdecomp.decompose_groups(BY_SITE, DF, covariates=X, cluster="person", **options)


def explain(**options):
    models = ["said", "cut"]
    return gapdecomp.explain(DF, truth="cooking", prediction=models, group="gender", **options)


def recall():
    scores = {"cooking": "score"}
    return gapdecomp.decompose_recall(DF, group="gender", scores=scores, bootstrap=200)


def explain_with_vectors():
    words = gapdecomp.embed.Embeddings(["first", "second"], np.eye(2, 64), VECTORS.model)
    return explain(embeddings=VECTORS, vocabulary=words)


# Each analysis, and the fewest tasks that it must hand out.
ANALYSES = {
    "classes": (classes, 1),
    "groups": (groups, 4),
    "groups with a bootstrap": (lambda: groups(bootstrap=100), 3),
    "sensitivity of groups": (lambda: groups().sensitivity(benchmark=X), 4 + 3 * 2),
    "explain with captions": (lambda: explain(captions="caption"), 2 + 2),
    "explain with vectors": (explain_with_vectors, 2 + 6 + 2),
    "compare_repairs": (
        lambda: gapdecomp.compare_repairs(VECTORS, DF, group="gender", classes="cooking"),
        6,
    ),
    "decompose_recall": (recall, 1),
}


def content(result):
    """Every table in full precision, with the notes and the warnings."""
    return json.loads(result.to_json())


@pytest.fixture(scope="module")
def client():
    distributed = needs("distributed")
    cluster = distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
    )
    with cluster, distributed.Client(cluster) as connected:
        yield connected


@pytest.fixture(scope="module", params=ANALYSES)
def case(request):
    analysis, tasks = ANALYSES[request.param]
    return analysis, tasks, content(analysis())


def tasks_done(client):
    return sum(client.run(lambda dask_worker: dask_worker.state.executed_count).values())


def test_dask_does_the_fits_and_changes_nothing(case, client, monkeypatch):
    analysis, tasks, expected = case
    # joblib would otherwise send quick tasks several at a time.
    monkeypatch.setattr("joblib._dask.DaskDistributedBackend.compute_batch_size", lambda _: 1)
    before = tasks_done(client)
    with joblib.parallel_config(backend="dask"):
        result = analysis()
    assert tasks_done(client) - before >= tasks
    assert content(result) == expected


def test_a_single_search_or_repair_is_the_same_under_dask(client):
    def both():
        found = gapdecomp.discover(FORMULA, DF, candidates=X, captions="caption")
        repaired = gapdecomp.repair(VECTORS, DF, group="gender").transform(VECTORS)
        return content(found), repaired.vectors.tobytes()

    with joblib.parallel_config(backend="dask"):
        remote = both()
    assert remote == both()


def test_a_group_fitted_in_another_process_keeps_its_views_and_can_be_refitted():
    here = groups()
    there = groups(n_jobs=2)
    assert content(there) == content(here)
    for group in here:
        assert content(there[group]) == content(here[group])
    pd.testing.assert_frame_equal(
        there[group].sensitivity(benchmark="age").benchmarks,
        here[group].sensitivity(benchmark="age").benchmarks,
        check_exact=True,
    )
    with pytest.raises(gapdecomp.GapDecompError, match="pickled result"):
        pickle.loads(pickle.dumps(there)).sensitivity(benchmark="age")


def test_explain_takes_jobs_and_a_scheduler(client, cli, tmp_path):
    DF.to_csv(tmp_path / "t.csv", index=False)
    flags = ["--truth", "cooking", "--prediction", "said", "--group", "site"]
    command = ["explain", tmp_path / "t.csv", *flags]
    expected = cli(*command).out
    assert "The model misses" in expected
    assert cli(*command, "--jobs", 2).out == expected
    before = tasks_done(client)
    assert cli(*command, "--scheduler", client.scheduler.address).out == expected
    assert tasks_done(client) > before
    assert "n_jobs must be" in cli(*command, "--jobs", 0).err


def test_sensitivity_takes_n_jobs():
    fit = gapdecomp.decompose(FORMULA, DF, covariates=X)
    with joblib.parallel_config(backend="threading"):
        assert content(fit.sensitivity(benchmark=X, n_jobs=2)) == content(
            fit.sensitivity(benchmark=X)
        )
    with pytest.raises(gapdecomp.GapDecompError, match="n_jobs"):
        fit.sensitivity(n_jobs=0)


def test_a_tasks_own_jobs_do_not_go_back_to_the_cluster(client):
    """Every worker would wait for jobs that no worker is free to run."""

    def backend(_):
        from joblib.parallel import get_active_backend

        return type(get_active_backend()[0]).__name__

    with joblib.parallel_config(backend="dask"):
        found = gather(backend, range(4), None, label="", progress=False)
    assert found == ["ThreadingBackend"] * 4
