"""Do real captioners miss a class more for one group because of the settings that it has it in?

``selection_plan.py`` fixes every choice. This script writes the tables, a figure and a page.
"""

import warnings
from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import pandas as pd
import selection_page
import selection_plan as plan
from common import Workspace, parser, run_script, stack
from selection_plan import AVERAGE, PRIMARY
from selection_rules import KEYS, adjusted, larger, verdicts

import gapdecomp

COCO = "COCO, {:,} images; captioners of Hendricks et al. 2018"
IMSITU = "imSitu, {:,} images, through Wang et al. 2019; no predictions"
IMSITU_COLUMNS = {
    "class": "verb",
    "n_focal_with": "men",
    "n_reference_with": "women",
    "status": "status",
    "images_needed": "images_needed",
    "detectable_recall_gap": "detectable_recall_gap",
}
SPLIT = "term != 'total' and group == 'difference'"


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


def kinds(result):
    return " ".join(sorted({type(warning).__name__ for warning in result.warnings}))


def terms(result, views):
    """Several of a result's tables as one, with terms named ``view: term``."""
    table = stack(views, "view")
    table["term"] = table.pop("view") + ": " + table["term"]
    return table.drop(columns="statistic").assign(warnings=kinds(result))


def only(table, wanted):
    return table[table["term"].isin(wanted)].copy()


@dataclass
class Study:
    """One list. Each method returns rows of a table."""

    coco: pd.DataFrame
    name: str

    def __post_init__(self):
        self.table = plan.with_scenes(self.coco, self.name)
        self.member = self.table[f"list_{self.name}"] == 1
        self.groups = plan.groups(self.coco, self.name)
        self.covariates = plan.covariates(self.table, self.name)
        self.settings = plan.settings(self.table, self.name)
        self.sizes = self.table.loc[self.member, "gender"].value_counts()
        self.tested = bool(self.sizes.min() >= plan.MIN_CELL)
        self.said = named(self.coco, self.name)
        self.wider = named(self.coco, self.name, wider=True)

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

    def main_terms(self, said, gender=None):
        """The fit and its terms. By the plan the settings are no part of selection."""
        result = self.misses(said, gender=gender)
        split = self.misses(said, gender=gender, covariates=None, settings=self.settings)
        views = {
            "recall": result.among_treated(),
            "setting": split.by_setting().query(SPLIT).drop(columns="group"),
            "accuracy": result.tidy(),
        }
        return result, terms(result, views)

    def design(self):
        shares = self.member.groupby(self.table["gender"]).mean()
        return {
            "list": self.name,
            **self.groups,
            **{f"n_{side}": self.sizes[group] for side, group in self.groups.items()},
            **{f"prevalence_{side}": shares[group] for side, group in self.groups.items()},
            "tested": self.tested,
            "words": ", ".join(plan.LISTS[self.name].words),
            "covariates": " ".join(self.covariates),
            "settings": " ".join(self.settings),
        }

    def by_covariates(self, captioner):
        parts = {}
        for label, covariates in plan.covariate_sets(self.table, self.name).items():
            result = self.misses(self.said[captioner], covariates=covariates)
            table = terms(result, {"recall": result.among_treated(), "accuracy": result.tidy()})
            parts[label] = only(table, ["recall: selection", "accuracy: selection"])
        return stack(parts, "covariates").drop(columns=["std_error", "p_value"])

    def tables(self, captioner):
        """One captioner's rows of each table, by the table's name."""
        said = self.said[captioner]
        primary, estimates = self.main_terms(said)
        wider, of_wider = self.main_terms(self.wider[captioner])
        every = self.decompose(said.where(self.member, 1 - said))
        bounds = primary.sensitivity(benchmark=self.covariates if captioner == AVERAGE else None)
        results = {"primary": primary, "bounds": bounds, "wider": wider, "false alarms": every}
        out = {
            "estimates": estimates,
            "larger": pd.DataFrame({"larger": [larger(primary)], "warnings": kinds(primary)}),
            "rates": (primary if captioner == AVERAGE else every).rates(),
            "sensitivity": bounds.tidy().assign(warnings=kinds(bounds)),
            "wider_words": only(of_wider, PRIMARY),
            "false_alarms": terms(every, {"accuracy": every.tidy()}),
            "warnings": pd.DataFrame(
                [
                    {"fit": label, "kind": type(warning).__name__, "warning": str(warning)}
                    for label, result in results.items()
                    for warning in result.warnings
                ]
            ),
        }
        if captioner == AVERAGE:
            out["benchmarks"] = bounds.benchmarks.query("term == 'selection'")
        if captioner == AVERAGE or self.tested:
            out["covariates"] = self.by_covariates(captioner)
        return out

    def placebo(self, shuffles):
        """Shuffle gender within the class and outside it: prevalences stay, settings equalise."""
        rng = np.random.default_rng(0)
        draws = []
        for _ in range(shuffles):
            gender = self.table["gender"].groupby(self.member).transform(rng.permutation)
            draws.append(self.main_terms(self.said[AVERAGE], gender)[1])
        draws = only(pd.concat(draws), [*PRIMARY, "accuracy: selection"])
        draws["rejected"] = draws["p_value"] < plan.ALPHA
        draws["warned"] = draws["warnings"] != ""
        means = draws.groupby("term")[["estimate", "rejected", "warned"]].mean()
        return means.reset_index().assign(shuffles=shuffles)


def captioners(coco):
    """Every table of the COCO study, by name."""
    studies = [Study(coco, name) for name in plan.LISTS]
    parts = defaultdict(dict)
    for study in studies:
        for captioner in study.said:
            for name, rows in study.tables(captioner).items():
                parts[name][study.name, captioner] = rows
    tables = {
        name: pd.concat(own, names=KEYS).reset_index([0, 1]).reset_index(drop=True)
        for name, own in parts.items()
    }
    tested = {study.name: study for study in studies if study.tested}
    for name in ("estimates", "wider_words", "false_alarms"):
        tables[name] = adjusted(tables[name], tested)
    found = verdicts(tables["estimates"], tables["covariates"]).merge(tables.pop("larger"))
    again = verdicts(tables["wider_words"], tables["covariates"])[[*KEYS, "verdict"]]
    tables["verdicts"] = found.merge(again, on=KEYS, how="left", suffixes=("", "_wider_words"))
    tables["design"] = pd.DataFrame([study.design() for study in studies])
    tables["placebo"] = stack(
        {name: own.placebo(plan.SHUFFLES) for name, own in tested.items()}, "list"
    )
    return tables


def imsitu(labels):
    """What each verb's images could detect. The screen counts men as focal."""
    verbs = pd.get_dummies(labels["verb"])
    verbs[" or ".join(plan.VERBS)] = labels["verb"].isin(plan.VERBS)
    table = verbs.assign(gender=labels["gender"])
    parts = {}
    for name, rows in {"all": table, "test": table[labels["split"] == "test"]}.items():
        found = gapdecomp.screen(
            rows, classes=list(verbs), group="gender", reference="woman", min_cell=plan.MIN_CELL
        )
        parts[name] = found.table.rename(columns=IMSITU_COLUMNS)[list(IMSITU_COLUMNS.values())]
    return stack(parts, "images")


def rounded(table):
    numbers = table.select_dtypes("float")
    return table.assign(**numbers.map(lambda value: float(f"{value:.5g}")))


def main():
    space = Workspace.from_arguments(parser(__doc__).parse_args(), "selection")
    coco = read_coco(space.data)
    verbs = gapdecomp.read_table(space.data / "imsitu" / "labels.csv.gz")
    # Each result keeps its warnings, and the tables show them beside its rows.
    with warnings.catch_warnings(action="ignore", category=gapdecomp.GapDecompWarning):
        tables = captioners(coco)
    tables["imsitu"] = imsitu(verbs)
    tables = {name: rounded(table) for name, table in tables.items()}
    source = COCO.format(len(coco))
    for name, table in tables.items():
        note = IMSITU.format(len(verbs)) if name == "imsitu" else source
        space.table(name, table, note, latex=name == "verdicts")
    selection_page.write(space.results, tables, source)
    print(f"Wrote the tables, the figure and README.md to {space.results}")


if __name__ == "__main__":
    run_script(main)
