"""Record a release's pickles. Run it with that release's source first on the path:

    PYTHONPATH=RELEASE/src:tests/support python -m tests.stored.record

Use the oldest dependencies that pyproject.toml allows (see ``.ci/oldest``), so that the pickles
open under every version. Each is written after its views were taken, so it holds what they cached.
"""

import gzip
import json
import pickle
import tempfile
import warnings
from pathlib import Path

from PIL import Image

import gapdecomp as gd
from gapdecomp import errors, retrieval
from tests.golden import data, views
from tests.stored import RECORDED

FORMULA = "correct ~ cooking | gender"
CONSTRUCT_FILE = Path(__file__).parents[1] / "fixtures" / "construct_v1.toml"
SUPPLEMENT = "gapdecomp.supplement(r, train=data.pool()[:80], pool=data.pool(), budget=20)['id']"
FITTED = [
    "r.sensitivity().tidy()",
    "r.sensitivity().by_group()",
    "r.fit.predictions().head(10)",
    "(r.estimates - r.estimates).tidy()",
    "gapdecomp.compare({'a': r, 'b': r}).by_model()",
    "gapdecomp.table({'a': r}).tidy()",
]
FOUND = (
    "gapdecomp.supplement(r, pool=data.predictions(900)[0], budget=20, captions='caption', "
    "embeddings=data.predictions(900)[1])['id']"
)
PREDICT = "predict(data.gallery(6)[0], data.gallery(6)[1])"
LABEL = "gapdecomp.label(data.captioned(), r, captions='caption', objects='objects')"
SUMMARY = ["[*r.tables]", "[*r.tables.values()][0]"]


def decompose(formula=FORMULA, photos=None, **options):
    options.setdefault("covariates", ["light", "outdoors"])
    return gd.decompose(formula, data.more_photos(200) if photos is None else photos, **options)


def mediate(formula="score ~ light", mediator="focus", bootstrap=0, **options):
    return gd.mediate(formula, data.photos(200), mediator=mediator, bootstrap=bootstrap, **options)


def audit(formula="score | gender", **options):
    return gd.audit(formula, data.untidy_photos(200), **options)


def screen(group="gender", **options):
    return gd.screen(data.photos(400), classes=["cooking", "juggling"], group=group, **options)


def dispersion(**options):
    attributes = [*data.ATTRIBUTES, "rare"]
    return gd.dispersion(*data.faces(), group="gender", attributes=attributes, **options)


def training_sets(features="outdoors"):
    return gd.training_sets("cooking | gender", data.pool(), features=features, size=60)


def leaderboard():
    options = {"queries": data.QUERIES, "relevant": {"baby": "baby"}, "encoder": data.encoder()}
    return retrieval.leaderboard(
        *data.gallery(), group="colour", k=25, splits=3, cache=False, **options
    )


def explain(rows=600, truth="cooking", **options):
    return gd.explain(data.predictions(rows)[0], truth=truth, group="gender", **options)


def explain_with_photos():
    table, _ = data.predictions(600)
    with tempfile.TemporaryDirectory() as folder:
        for name in table["id"][::25]:
            Image.new("RGB", (4, 4), "grey").save(Path(folder, name))
        return explain(score="score", captions="caption", embeddings=False, images=folder)


def since_0_1():
    """Each case's name, its object, and further views of it."""
    untidy = decompose(photos=data.untidy_photos(200), covariates=["light", "constant"])
    kinds = [kind for kind in vars(errors).values() if isinstance(kind, type)]
    cautions = [kind("Beware.") for kind in kinds if issubclass(kind, Warning)]
    yield "core-warnings", cautions, ["[type(w).__name__ for w in r]", "[str(w) for w in r]"]
    yield "core-summary", untidy.summary(), SUMMARY
    yield "core-embeddings", data.gallery()[0].select([7, 3, 11, 5]), ["r.align([5, 7])", "r.model"]
    yield "core-construct", gd.Construct.load(CONSTRUCT_FILE), [LABEL, "r.name", "r.keywords"]

    full = decompose(cluster="person", bootstrap=20, interval="bca", subtypes="kind")
    yield "decomposition-full", full, [SUPPLEMENT, "r.draws"]
    yield "decomposition-subtypes", decompose(subtypes="kind", weights="weight"), []
    yield "decomposition-untidy", untidy, []
    yield "decomposition-plain", decompose(covariates=None, untreated_outcome=1), []
    yield "decomposition-parametric", decompose("score ~ cooking | gender", method="parametric"), []
    yield "decomposition-conditional", decompose(covariates="light", conditional_on="outdoors"), []
    yield "families-screen", screen(outcomes="correct", covariates=["light"]), []
    yield "families-screen_counts", screen("place"), []

    several = audit("score + focus | gender", covariates=["light"], absorb="place", margin=0.3)
    yield "explanation-audit", several, []
    yield "explanation-audit_drawn", audit(cluster="person", bootstrap=20), ["r.draws"]

    people = dispersion(cluster="person")
    methods = ["regress()", "stacked()", "tradeoff()", "mediate(bootstrap=20)", "erased(20)"]
    further = [f"r.{method}.tidy()" for method in [*methods, "placebo(3)"]]
    yield "geometry-dispersion", people, [*further, "r.prototypes([1, 2])"]
    yield "geometry-dispersion_median", dispersion(statistic="median"), further[:1]
    yield "geometry-regress", people.regress(), []
    yield "geometry-stacked", people.stacked(), []
    yield "geometry-tradeoff", people.tradeoff(), []
    yield "geometry-paths", people.mediate(bootstrap=20), []
    yield "geometry-erased", people.erased(20), []
    yield "geometry-placebo", people.placebo(5), ["r.draws"]
    two = mediate("score ~ gender", ["focus", "outdoors"], 20, covariates="place", weights="weight")
    yield "geometry-mediate", two, ["r.steps(cov_type='HC3')", "r.draws"]
    yield "geometry-mediate_clusters", mediate(cluster="person"), []

    sets = training_sets()
    options = {"test": data.held_out(), "repeats": 2}
    drawn = ["r['both']['id']", "r.draw('both', 7)['id']", "list(r.keys())"]
    trained = (
        "gapdecomp.compare_training(r, data.training_vectors(), test=data.held_out(), repeats=2)"
    )
    yield "mitigation-sets", sets, [*drawn, f"{trained}.overview()"]
    yield "mitigation-sets_continuous", training_sets(["light", "outdoors"]), drawn
    yield "mitigation-training", gd.compare_training(sets, data.training_vectors(), **options), []
    yield "mitigation-leaderboard", leaderboard(), []
    yield "mitigation-skew", retrieval.skew([0.9, 0.8, 0.3, 0.1], list("aabb"), k=2), []
    yield "mitigation-query", data.QUERIES[0], ["r.text", "r.synonym"]


def since_0_2():
    before = decompose(settings="focus")
    after = decompose("fixed ~ cooking | gender", settings="focus")
    yield "core-estimates", before.estimates - after.estimates, ["(r - r).tidy()", "r.covariance"]
    both = [
        "(r['before'].estimates - r['after'].estimates).tidy()",
        "gapdecomp.compare(r).tidy()",
        "gapdecomp.compare(r).by_setting()",
        "r['before'] is r['same']",
    ]
    yield "core-several", {"before": before, "after": after, "same": before}, both

    drawn = {"bootstrap": 20, "cluster": "person", "interval": "bca"}
    vectors = data.photo_vectors(data.photos(200))
    yield "decomposition-settings", before, [*FITTED, SUPPLEMENT]
    yield "decomposition-both", decompose(settings="focus", subtypes="kind", **drawn), FITTED
    yield "decomposition-vectors", decompose(covariates=vectors, repeats=2), FITTED
    yield "decomposition-weights", decompose(weights="weight", trim=0.2), FITTED
    classes = decompose("correct ~ activity | gender", untreated="none")
    yield "decomposition-classes", classes, FITTED
    pooled = decompose("correct ~ pastime | gender", covariates=None, **drawn)
    yield "decomposition-classes_pooled", pooled, FITTED

    photos = data.photos(300)
    groups = gd.decompose_groups("correct ~ cooking | place", photos, covariates="light")
    further = ["r.tidy(simultaneous=False)", "r.sensitivity().tidy()", "r['farm'].drivers()"]
    yield "families-groups", groups, further
    crossed = gd.decompose_groups("correct ~ cooking | gender * juggling", photos, **drawn)
    yield "families-groups_crossed", crossed, ["r['female', 0].by_error()"]
    yield "families-groups_sensitivity", groups.sensitivity(), ["r['farm'].by_group()"]
    yield "families-sensitivity", before.sensitivity(benchmark=["light", "outdoors"]), []
    yield "families-sensitivity_classes", classes.sensitivity(), []
    change = gd.compare({"before": before, "after": after})
    yield "families-compare", change, []
    fewer = decompose("fixed ~ cooking | gender", data.more_photos(200)[:170], covariates=None)
    plain = decompose(covariates=None)
    yield "families-compare_other_rows", gd.compare({"all": plain, "fewer": fewer}), []
    columns = {"Before": before, "Change": change, "Paths": mediate(), "Audit": audit()}
    yield "families-table", gd.table(columns, stars=True, labels={"total": "Gap"}), []

    table, embeddings = data.predictions(600)
    why = explain_with_photos()
    further = ["r.decomposition().tidy()", "r.discoveries[0].tidy()", FOUND]
    yield "explanation-explain", why, [*further, "r.report().count('data:image/jpeg')"]
    yield "core-summary_in_order", why.summary(), []
    models = explain(prediction=["prediction", "retrained"], captions="caption", cluster="person")
    yield "explanation-explain_models", models, ["r.decomposition('retrained').tidy()"]
    yield "explanation-explain_classes", explain(300, "activity", prediction="guess"), []
    yield "explanation-explain_thin", explain(20, score="score"), []
    sources = {
        "columns": {"candidates": ["activity", "night", "size"]},
        "captions": {"captions": "caption"},
        "vectors": {"embeddings": embeddings, "vocabulary": data.vocabulary()},
    }
    for name, source in sources.items():
        found = gd.discover(FORMULA, table, **source)
        yield f"explanation-discover_{name}", found, ["r.members(r.table['setting'][0])", FOUND]
    yield "explanation-audit_groups", audit("score | place", reference="home"), ["r['farm'].tidy()"]

    scores = {name: f"score_{name}" for name in data.ATTRIBUTES}
    recall = gd.decompose_recall(data.faces()[1], group="gender", scores=scores, bootstrap=20)
    yield "geometry-recall", recall, []
    natural = mediate("correct ~ gender", "cooking", 20, interaction=True, link="logit")
    yield "geometry-natural", natural, []
    yield "geometry-natural_values", mediate(interaction=True, x_values=(-1, 1)), []
    large = gd.mediate(
        "score ~ light", data.photos_at_sites(), mediator="focus", covariates="site", bootstrap=0
    )
    yield "geometry-mediate_large_factor", large, []

    vectors, gallery = data.gallery(600)
    tried = gd.compare_repairs(
        vectors, gallery, group="colour", classes=data.PROMPTS, encoder=data.encoder()
    )
    # A comparison of repairs holds thousands of draws for each method, so one serves for two cases.
    why = explain(score="score", embeddings=embeddings, vocabulary=data.vocabulary())
    further = [view.replace("r.", "r.repairs.", 1) for view in views.views_of(why.repairs)]
    further += ["r.repairs.tidy(level=0.9)", "r.repairs.predictions('probe').head(10)", FOUND]
    further += [f"r.repairs.classifier('probe').{PREDICT}", "'<table' in r.repairs.report()"]
    yield "mitigation-repairs_in_explanation", why, further
    classifiers = {method: tried.classifier(method) for method in tried.table["method"]}
    each = [f"r[{method!r}].{PREDICT}" for method in classifiers]
    yield "mitigation-classifiers", classifiers, [*each, "[c.needs for c in r.values()]"]
    yield "mitigation-classifier", classifiers["probe-thresholds"], [f"r.{PREDICT}", "r.method"]
    repair = gd.repair(vectors, gallery, group="colour", method="whitened")
    yield "mitigation-repair", repair, ["r.transform(data.gallery(6)[0]).vectors", "r.method"]


def wording(thing):
    """What a result or a summary said, apart from the findings that it words from its numbers."""
    if hasattr(thing, "summary"):
        content = json.loads(thing.to_json())
        kinds = [type(warning).__name__ for warning in thing.warnings]
        return {key: content[key] for key in ("title", "facts", "notes", "warnings")} | {
            "kinds": kinds
        }
    if hasattr(thing, "sentences"):
        said = {"notes": list(thing.sentences), "warnings": list(thing.warnings)}
        return {"title": thing.title, "facts": dict(thing.facts)} | said
    return {}


def record(name, thing, further):
    wanted = views.views_of(thing) + further
    if hasattr(thing, "tidy"):
        wanted.append("r.tidy(level=0.9)")
    content = {"tables": views.tables(thing, wanted), "wording": wording(thing)}
    for view in set(further) - set(content["tables"]):
        print(f"{name} refuses {view}")
    folder = RECORDED / gd.__version__
    folder.mkdir(exist_ok=True)
    (folder / f"{name}.json.gz").write_bytes(gzip.compress(json.dumps(content).encode(), mtime=0))
    (folder / f"{name}.pickle.gz").write_bytes(gzip.compress(pickle.dumps(thing), mtime=0))


if __name__ == "__main__":
    warnings.simplefilter("ignore", gd.GapDecompWarning)
    for case in [*since_0_1(), *(since_0_2() if gd.__version__ != "0.1.0" else [])]:
        record(*case)
