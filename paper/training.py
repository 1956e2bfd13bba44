"""The training study: balance, compare and supplement, on simulated and real images."""

import functools
import warnings

import numpy as np
import pandas as pd
from common import Workspace, model_name, parser, run_script
from output import Page, interval, number, stack
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gapdecomp
from gapdecomp import datasets

BUDGET = 200
CONSTRUCTS = gapdecomp.Construct.shipped()
RATES = {
    "recall_focal": "Men's recall",
    "recall_reference": "Women's recall",
    "accuracy": "Accuracy",
}


def compared(table, vectors, name, features, size, sizes, cluster=None):
    """The four designs, and the random one plus each kind of supplement."""
    formula = f"{name} | gender"
    part = gapdecomp.split(table, sizes=sizes, stratify=[name, "gender"], cluster=cluster)
    pool, validation, test = (table[part == key] for key in ("train", "validation", "test"))
    sets = gapdecomp.training_sets(formula, pool, features=features, size=size)
    options = {"covariates": features, "cluster": cluster}

    @functools.cache
    def trained(seed):
        train = sets.draw("random", seed)
        probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=1000))
        probe.fit(vectors.align(train["id"]), train[name])
        predicted = probe.predict(vectors.align(validation["id"]))
        scored = validation.assign(correct=(predicted == validation[name]).astype(int))
        return train, gapdecomp.decompose(f"correct ~ {formula}", scored, **options)

    def supplemented(strategy, seed):
        train, result = trained(seed)
        extra = gapdecomp.supplement(
            result, train=train, pool=pool, budget=BUDGET, strategy=strategy, rng=seed
        )
        return pd.concat([train, extra])

    designs = {design: functools.partial(sets.draw, design) for design in sets}
    for strategy in ("random", "class", "targeted"):
        designs[f"random + {strategy}"] = functools.partial(supplemented, strategy)
    result = gapdecomp.compare_training(designs, vectors, test=test, formula=formula, **options)
    return result.overview().drop(columns="model").assign(training=size, test=len(test))


def designs(space):
    for cause in ("selection", "prevalence"):
        switches = {"selection": False, "prevalence": False, cause: True}
        images = datasets.simulate_cooking(170_000, vectors=True, **switches)
        found = compared(*images, "cooking", ["outdoors"], 1000, [40_000, 10_000, 120_000])
        yield f"Simulated, {cause} alone", found
    whole = datasets.read_celeba(space.data / "celeba")
    for model in space.models("celeba"):
        faces = space.images("celeba", whole, model)
        found = compared(*faces, "Wavy_Hair", ["Black_Hair"], 160, [0.5, 0.2, 0.3], "identity")
        yield f"Wavy hair in CelebA, {model_name(model)}", found


def recall_gaps(table):
    return table.rename(columns={"recall_gap": "estimate"}).apply(interval, axis=1, args=(1, 100))


def outcomes(table):
    """What became of the gap under each set. The first is the random one."""
    before = table["recall_gap"].iloc[0]
    overshot = (table[["conf_low", "conf_high"]] * before < 0).all(axis=1)
    flags = {
        "levelled down": table["levelled_down"],
        "narrowed past zero": overshot & table["narrowed"],
        "reversed": overshot,
        "narrowed": table["narrowed"],
    }
    return pd.Series(np.select(list(flags.values()), list(flags), ""))


def designs_table(page, found):
    sections = []
    for name, own in found.items():
        cells = {
            "Training set": own["design"],
            "Recall gap": recall_gaps(own),
            **{label: (100 * own[key]).map(number, digits=0) for key, label in RATES.items()},
            "The gap is": outcomes(own),
        }
        heading = f"{name}: {own['training'][0]:,} images to train, {own['test'][0]:,} to test"
        sections.append(pd.concat([pd.DataFrame({"Training set": [heading]}), pd.DataFrame(cells)]))
    note = (
        "In percent; men minus women, with 95% intervals; means over 20 training draws. The set "
        '"class" makes the class equally prevalent in both groups, "feature" balances its setting '
        f'(outdoors; black hair), and "both" does both. A supplement (+) adds up to {BUDGET} '
        "images: at random, to even out the class, or targeted by the decomposition. A gap "
        "is levelled down if it closes mainly because the better-served group loses, and past zero "
        "if it is now clearly of the other sign. A blank is no clear narrowing."
    )
    caption = "Table T1. The recall gap after training on each set"
    source = "the package's simulator, and the models named on CelebA samples (Liu et al. 2015)"
    page.table("designs", stack(found, "data"), sections, caption, source, [note])


def scenes(space):
    """The whole study, for each shipped construct that has the images."""
    table = datasets.read_flickr(space.data / "flickr8k").dropna(subset="gender")
    table, vectors = space.images("flickr8k", table)
    models = {model_name(vectors.model): vectors}
    result = gapdecomp.study(CONSTRUCTS, table, models, group="gender", captions="captions")
    source = f"{len(table):,} images of Flickr8k (Hodosh et al. 2013); {next(iter(models))}"
    return result.verdicts(), source


def scenes_table(page, found, source):
    printed = {
        "Class": found["construct"].str.replace("_", " "),
        "Recall gap": recall_gaps(found),
        "Cause, in part": found["cause"],
        "Narrowed by": found["narrowed_by"],
    }
    note = (
        "In points; men minus women, with 95% intervals, after training on a random set. Classes "
        "and genders come from model-written lists of caption words. The other "
        f"{len(CONSTRUCTS) - len(found)} of the package's constructs have too few images."
    )
    caption = "Table T2. The same question for everyday scenes"
    page.table("scenes", found, pd.DataFrame(printed), caption, source, [note])


def write(page, found, everyday):
    lines = []
    for name, own in found.items():
        sets = own["design"].groupby(outcomes(own), sort=False).agg(", ".join).drop("")
        said = "; ".join(f"*{outcome}* by {chosen}" for outcome, chosen in sets.items())
        lines.append(f"- {name}: {said or 'no clear change'}.")
    page.text("That depends on the gap's cause. Its fate under each set:", "\n".join(lines))
    designs_table(page, found)
    scenes_table(page, *everyday)
    page.save()


def main():
    arguments = parser(__doc__).parse_args()
    warnings.filterwarnings("ignore", "Chose ")  # a supplement stops when it has done its job
    space = Workspace.from_arguments(arguments)
    page = Page(arguments.out / "training", "Does a balanced training set close the gap?")
    write(page, dict(designs(space)), scenes(space))


if __name__ == "__main__":
    run_script(main)
