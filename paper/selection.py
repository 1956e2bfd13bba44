"""Do real captioners miss a class more for one group because of the settings that it has it in?

``results/selection/plan.md`` fixes every choice.
"""

import warnings

import numpy as np
import pandas as pd
import selection_page
import selection_plan as plan
from common import parser, run_script, say
from output import Page
from scipy import stats
from selection_plan import ALPHA, AVERAGE, PRIMARY
from statsmodels.stats.multitest import multipletests

import gapdecomp


def read_coco(data):
    folder = data / "predictions" / "coco_captioners"
    labels = gapdecomp.read_table(folder / "labels.csv.gz")
    captions = gapdecomp.read_table(folder / "predicted_captions.csv.gz")
    # The copy joins a hundred separate columns into blocks, so that pandas can add more.
    return labels.merge(captions, on="image_id", how="left", validate="one_to_one").copy()


def named(coco, name, wider=False):
    """Whether each captioner names the class in each image, and the share that do."""
    entry = plan.LISTS[name]
    words = entry.words + entry.wider if wider else entry.words
    construct = gapdecomp.Construct("named", (), keywords=words, unless=entry.unless)
    said = pd.DataFrame(
        {own: gapdecomp.label(coco, construct, captions=own)["named"] for own in plan.CAPTIONERS}
    )
    return said.assign(**{AVERAGE: said.mean(axis=1, skipna=False)})[[AVERAGE, *plan.CAPTIONERS]]


class Study:
    """One list of images."""

    def __init__(self, coco, name):
        self.name = name
        self.table = plan.with_scenes(coco, name)
        self.member = self.table[f"list_{name}"] == 1
        self.groups = plan.groups(coco, name)
        self.covariates = plan.covariates(self.table, name)
        self.settings = plan.settings(self.table, name)
        self.sizes = self.table.loc[self.member, "gender"].value_counts()
        self.tested = bool(self.sizes.min() >= plan.MIN_CELL)
        self.said = named(coco, name)

    def decompose(self, correct, gender=None, **options):
        gender = self.table["gender"] if gender is None else gender
        return gapdecomp.decompose(
            f"correct ~ list_{self.name} | gender",
            self.table.assign(correct=correct, gender=gender),
            id="image_id",
            **{"covariates": self.covariates, **self.groups, **options},
        )

    def misses(self, said, **options):
        return self.decompose(said.where(self.member), untreated_outcome=1, **options)

    def contrasts(self, said, gender=None):
        """The recall gap and its two parts. By the plan the settings are no part of selection."""
        result = self.misses(said, gender=gender)
        split = self.misses(said, gender=gender, covariates=None, settings=self.settings)
        table = pd.concat(
            [
                result.among_treated().query("term in ['total', 'selection']"),
                split.by_setting().query("term == 'composition' and group == 'difference'"),
            ]
        )
        table = table.drop(columns=["group", "statistic"]).assign(warned=bool(result.warnings))
        return table if self.tested else table.assign(p_value=np.nan)

    def selections(self, captioner):
        """Selection in the recall gap, under each reasonable set of covariates."""
        for covariates in plan.covariate_sets(self.table, self.name).values():
            result = self.misses(self.said[captioner], covariates=covariates)
            yield result.among_treated().set_index("term").loc["selection", "estimate"]

    def secondary(self):
        """How firm selection is, and its size beside prevalence in the gap over all images."""
        said = self.said[AVERAGE]
        result = self.misses(said)
        selections = list(self.selections(AVERAGE))
        bounds = result.sensitivity(benchmark=self.covariates)
        benchmarks = bounds.benchmarks.query("term == 'selection'")
        alarms = self.decompose(said.where(self.member, 1 - said))
        parts = {
            "prevalence": (result, "prevalence"),
            "selection": (result, "selection"),
            "with_false_alarms": (alarms, "selection"),
        }
        return {
            **{
                f"{name}_{key}": fit.tidy().set_index("term").loc[term, key]
                for name, (fit, term) in parts.items()
                for key in ("estimate", "std_error")
            },
            "selection_min": min(selections),
            "selection_max": max(selections),
            "larger": larger(result),
            "robustness_value": bounds.tidy().set_index("term")["robustness_value"]["selection"],
            "strong_enough": len(benchmarks.query("lower < 0 < upper")),
            "covariates": len(benchmarks),
        }

    def placebo(self):
        """Shuffle gender within the class and outside it: prevalences stay, settings equalise."""
        rng = np.random.default_rng(0)
        genders = self.table["gender"].groupby(self.member)
        draws = pd.concat(
            self.contrasts(self.said[AVERAGE], genders.transform(rng.permutation))
            for _ in range(plan.SHUFFLES)
        )
        return (draws["p_value"] < ALPHA).groupby(draws["term"]).mean()[PRIMARY]


def larger(result):
    """Which of two components is larger in size: |a| > |b| if a + b and a - b have one sign."""
    pair = ["prevalence", "selection"]
    contrasts = np.array([[1, 1], [1, -1]])
    covariance = contrasts @ result.cov_params().loc[pair, pair].to_numpy() @ contrasts.T
    z = contrasts @ result.params[pair].to_numpy() / np.sqrt(np.diag(covariance))
    if not (np.abs(z) > stats.norm.isf(ALPHA / 2)).all():
        return "unclear"
    return "prevalence" if z[0] * z[1] > 0 else "selection"


def verdict(contrasts, selections):
    """The plan's rule, from the primary contrasts and selection under each set of covariates."""
    if contrasts["p_adjusted"].isna().all():
        return "too thin"
    shown = contrasts.loc[contrasts["p_adjusted"] < ALPHA, "estimate"]
    if (shown > 0).any():
        return "mixed" if (shown < 0).any() else "opposite"
    if len(shown) == len(contrasts) and all(selection < 0 for selection in selections):
        return "supported"
    return "partly supported" if len(shown) else "not shown"


def judged(studies, outcomes):
    """The contrasts of the ``outcomes``, by list and captioner, with Holm's families' verdicts."""
    parts = {key: studies[key[0]].contrasts(said) for key, said in outcomes.items()}
    table = pd.concat(parts, names=["list", "captioner"]).droplevel(-1).reset_index()
    families = [table["captioner"] == AVERAGE, table["term"].isin(PRIMARY)]
    tested = table["p_value"].dropna().groupby(families)
    table["p_adjusted"] = tested.transform(lambda own: multipletests(own, method="holm")[1])
    for (name, captioner), own in table.groupby(["list", "captioner"]):
        primary = own[own["term"].isin(PRIMARY)]
        table.loc[own.index, "verdict"] = verdict(primary, studies[name].selections(captioner))
    return table


def imsitu(labels):
    """What each verb's images could detect. The screen counts men as focal."""
    verbs = pd.get_dummies(labels["verb"])
    verbs[" or ".join(plan.VERBS)] = labels["verb"].isin(plan.VERBS)
    table = verbs.assign(gender=labels["gender"])
    options = {"group": "gender", "reference": "woman", "min_cell": plan.MIN_CELL}
    parts = {"all": table, "test": table[labels["split"] == "test"]}
    return {
        name: gapdecomp.screen(rows, classes=list(verbs), **options).table.set_index("class")
        for name, rows in parts.items()
    }


def main():
    arguments = parser(__doc__).parse_args()
    warnings.simplefilter("ignore", gapdecomp.GapDecompWarning)  # the tables say which fits warn
    coco = read_coco(arguments.data)
    screens = imsitu(gapdecomp.read_table(arguments.data / "imsitu" / "labels.csv.gz"))
    studies = {name: Study(coco, name) for name in plan.LISTS}
    tested = {name: study for name, study in studies.items() if study.tested}
    say("The planned tests")
    outcomes = {
        (name, captioner): study.said[captioner]
        for name, study in studies.items()
        for captioner in (study.said if study.tested else [AVERAGE])
    }
    estimates = judged(studies, outcomes)
    say("The checks")
    wider = judged(tested, {(one, AVERAGE): named(coco, one, True)[AVERAGE] for one in tested})
    checks = pd.DataFrame([{"list": name, **study.secondary()} for name, study in tested.items()])
    checks["wider_words"] = checks["list"].map(wider.groupby("list")["verdict"].first())
    page = Page(arguments.out / "selection", "Do settings explain whom captioners miss?")
    placebo = studies[plan.MAIN_LIST].placebo()
    selection_page.write(page, studies, estimates, checks, placebo, screens)


if __name__ == "__main__":
    run_script(main)
