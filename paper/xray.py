"""A worked example outside faces and kitchens: does a pneumothorax model serve women worse?"""

import pandas as pd
from common import parser, run_script
from output import Page, grid, interval, number

import gapdecomp

RATES = {
    "recall": "Recall",
    "false_alarm": "False alarm rate",
    "auc": "AUC",
    "calibration": "Mean score less prevalence",
}
SEXES = {"F": "Women", "M": "Men"}
SOURCE = (
    "chest X-rays of the NIH Clinical Center (Wang et al. 2017); a DenseNet's scores, from "
    "jrzech/reproduce-chexnet"
)
CALL = """\
```python
why = gapdecomp.explain(
    xrays, truth="pneumothorax", score="score", threshold=cut, group="sex", cluster="patient"
)
```"""


def explained(xrays, score):
    """The scores are small, as the finding is rare, so the cut is where 80% of cases are found."""
    cut = score[xrays["pneumothorax"] == 1].quantile(0.2)
    table = xrays[["id", "patient", "sex", "pneumothorax"]].assign(score=score)
    options = {"group": "sex", "reference": "Men", "cluster": "patient"}
    why = gapdecomp.explain(table, truth="pneumothorax", score="score", threshold=cut, **options)
    return why, score >= cut


def analyse(xrays):
    """The explanation, and the gap in false alarms as it stands and after two adjustments."""
    score = xrays["score_pneumothorax"]
    why, flagged = explained(xrays, score)
    prevalence = xrays.groupby("sex")["pneumothorax"].transform("mean")
    odds = score / (1 - score) * (1 - prevalence) / prevalence
    _, without_prior = explained(xrays, odds / (1 + odds))

    def gap(alarm, **options):
        healthy = xrays.assign(alarm=alarm.astype(int)).query("pneumothorax == 0")
        options |= {"reference": "Men", "cluster": "patient"}
        return gapdecomp.audit("alarm | sex", healthy, **options).tidy().set_index("term")

    alarms = {
        "As it stands": gap(flagged).loc["difference"],
        "At the same age and view": gap(flagged, covariates="age + view").loc[
            "adjusted_difference"
        ],
        "With each sex's prevalence taken out of the scores": gap(without_prior).loc["difference"],
    }
    return why, pd.DataFrame(alarms).T.reset_index(names="comparison")


def main():
    arguments = parser(__doc__).parse_args()
    xrays = gapdecomp.read_table(arguments.data / "predictions" / "nih_chexnet.csv.gz")
    xrays["sex"] = xrays["sex"].map(SEXES)
    why, alarms = analyse(xrays)
    cases = xrays.query("pneumothorax == 1")
    shares = xrays.groupby("sex")["pneumothorax"].mean()
    rates = why.rates().query("rate in @RATES")
    gaps = why.gaps().query("rate in @RATES").assign(group="Women minus men")
    table = pd.concat([rates, gaps])[["rate", "group", "estimate", "conf_low", "conf_high"]]

    page = Page(arguments.out / "xray", "Does a pneumothorax model serve women worse?")
    page.text(
        "**Women get more false alarms, but there is no sign that the model reads their X-rays "
        "less well, and too few patients to say who is missed more.** This is a worked example, "
        "not a planned test.",
        CALL,
    )
    named = table.assign(Measure=table["rate"].map(RATES))
    printed = grid(named, "Measure", "group", lambda row: interval(row, 1, 100))
    note = (
        "In percent, at one threshold that finds 80% of the cases. The 95% intervals are clustered "
        "by patient, and those of the gaps are simultaneous."
    )
    counts = {
        "X-rays": xrays.groupby("sex").size(),
        "Patients": xrays.groupby("sex")["patient"].nunique(),
        "X-rays with pneumothorax": cases.groupby("sex").size(),
        "Patients with it": cases.groupby("sex")["patient"].nunique(),
    }
    counts = pd.DataFrame(counts)
    below = counts.T.map("{:,}".format).reset_index(names="Measure").reindex(columns=list(printed))
    table = table.assign(label=named["Measure"]).join(counts.astype("Int64"), on="group")
    page.table("rates", table, [printed, below], "Table X1. Pneumothorax, by sex", SOURCE, [note])
    points = alarms.apply(interval, axis=1, args=(1, 100))
    printed = pd.DataFrame({"": alarms["comparison"], "Women minus men": points})
    caption = "Table X2. What accounts for the gap in false alarms"
    note = (
        "In points, among X-rays without pneumothorax, each with its own 95% interval. The last "
        "row divides each score's odds by those of its sex's prevalence, and sets the threshold "
        "again; its interval takes both as known."
    )
    page.table("alarms", alarms, printed, caption, SOURCE, [note])
    page.text(
        "The scores are near the prevalence for both sexes, and rank their cases alike. But "
        f"the finding is commoner in these women's X-rays ({number(100 * shares['Women'], 1)}% "
        f"against {number(100 * shares['Men'], 1)}%), so such scores run higher for women, and "
        "one threshold flags more of them, ill or not. A shift of just that size removes most of "
        "the gap; age and view do not. A threshold for each sex would even out the false alarms, "
        "at the price of flagging men at a lower risk than women. That is a choice of policy, and "
        "no repair of the model.",
        "The cases come from few patients, which is why the gap in recall is unsettled. Before "
        "any clinical claim, a radiologist would want better labels than these, which a program "
        "mined from reports, and would ask how many cases show a chest drain: such a patient is "
        "already treated, and a drain is easy to see.",
    )
    page.save()


if __name__ == "__main__":
    run_script(main)
