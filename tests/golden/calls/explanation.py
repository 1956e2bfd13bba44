"""``explain``, ``discover`` and ``audit``."""

import functools

import gapdecomp
from tests.golden import data

TABLE, VECTORS = data.predictions()
VOCABULARY = data.vocabulary()


@functools.cache
def explain(truth="cooking", group="gender", **options):
    return gapdecomp.explain(TABLE, truth=truth, group=group, **options)


def with_vectors():
    return explain(score="score", embeddings=VECTORS, vocabulary=VOCABULARY)


def discover(formula="correct ~ cooking | gender", **options):
    return gapdecomp.discover(formula, TABLE, **options)


def audit(formula="score | gender", photos=None, **options):
    return gapdecomp.audit(formula, data.photos() if photos is None else photos, **options)


CASES = {
    "explain": lambda: explain(prediction="prediction"),
    "explain_captions": lambda: explain(score="score", reference="female", captions="caption"),
    "explain_threshold": lambda: explain(score="score", threshold=0.3, reference="male"),
    "explain_vectors": with_vectors,
    "explain_repairs_float32": lambda: with_vectors().repairs,
    "explain_annotations": lambda: explain(score="score", covariates="night", settings="grill"),
    "explain_weights_clusters": lambda: explain(score="score", weights="weight", cluster="person"),
    "explain_models": lambda: gapdecomp.explain(
        TABLE, truth="cooking", prediction=["prediction", "retrained"], group="gender"
    ),
    "explain_classes": lambda: explain("activity", prediction="guess"),
    "explain_one_class": lambda: explain("activity", prediction="guess", positive="stove"),
    "explain_crossed": lambda: gapdecomp.explain(
        TABLE, truth="cooking", score="score", group=["gender", "night"]
    ),
    "explain_thin": lambda: gapdecomp.explain(
        TABLE.head(20), truth="cooking", score="score", group="gender"
    ),
    "discover": lambda: discover(candidates=["grill", "night", "size"]),
    "discover_captions": lambda: discover(captions="caption", exclude="stove"),
    "discover_vectors": lambda: discover(embeddings=VECTORS, vocabulary=VOCABULARY),
    "discover_false_alarms": lambda: discover(candidates=["night", "size"], among="others"),
    "discover_all_rows": lambda: discover("correct | gender", candidates=["activity", "night"]),
    "discover_weights_clusters": lambda: discover(
        candidates=["grill", "night"], weights="weight", cluster="person"
    ),
    "audit": audit,
    "audit_rate": lambda: audit("correct | gender", covariates="cooking + outdoors", margin=0.05),
    "audit_absorbed": lambda: audit(covariates="light", absorb="place", margin_sd=0.3),
    "audit_equal_variances": lambda: audit(equal_var=True, reference="male"),
    "audit_clusters": lambda: audit(covariates="light", cluster="person"),
    "audit_bootstrap": lambda: audit(bootstrap=20),
    "audit_scores_unlabelled": lambda: audit(
        "score + focus | gender", data.untidy_photos(), covariates="light", margin=0.3
    ),
    "audit_groups": lambda: audit("score | place", covariates="light", reference="home"),
    "audit_crossed": lambda: audit("correct | gender * outdoors", cluster="person", margin=0.1),
}
