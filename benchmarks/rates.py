"""explain's rates against fairlearn's MetricFrame and its bootstrap: python benchmarks/rates.py"""

import warnings

import numpy as np
import pandas as pd
from fairlearn.metrics import MetricFrame, false_positive_rate
from harness import agree, machine, row, timed, versus
from sklearn.metrics import accuracy_score, precision_score, recall_score

import gapdecomp

METRICS = {
    "accuracy": accuracy_score,
    "recall": recall_score,
    "false_alarm": false_positive_rate,
    "precision": precision_score,
}


def main():
    warnings.simplefilter("ignore", gapdecomp.GapDecompWarning)
    df = gapdecomp.datasets.simulate_predictions(20_000)
    df["region"] = np.resize(list("abcd"), len(df))
    print(machine())
    for group in (["gender"], ["gender", "region"]):

        def ours(group=group):
            result = gapdecomp.explain(df, truth="cooking", prediction="prediction", group=group)
            return result.rates()

        def theirs(group=group):
            return MetricFrame(
                metrics=METRICS,
                y_true=df["cooking"],
                y_pred=df["prediction"],
                sensitive_features=df[group].astype(str),
                n_boot=100,
                ci_quantiles=[0.025, 0.975],
                random_state=0,
            )

        seconds, rates = timed(ours)
        peer_seconds, peer = timed(theirs, 1)
        found = pd.pivot(rates, index="group", columns="rate", values="estimate")
        agree(found[list(METRICS)], peer.by_group[list(METRICS)], 1e-12)
        job = f"`explain` and `rates()`, 20,000 rows, {len(found)} groups"
        print(versus(job, seconds, "fairlearn, 100 draws", peer_seconds, 50))

    df = gapdecomp.datasets.simulate_predictions(2_000_000)
    df["region"] = np.resize(list("abcd"), len(df))
    ask = {"truth": "cooking", "score": "score", "group": ["gender", "region"]}
    seconds, _ = timed(lambda: gapdecomp.explain(df, **ask).report(), 1)
    job = "`explain` and its report, 2,000,000 rows with scores, 8 groups"
    print(row(job, f"{seconds:.3g} s", "30 s", seconds < 30))


if __name__ == "__main__":
    main()
