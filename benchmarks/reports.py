"""Five reports on real models: python benchmarks/reports.py --data FOLDER --out FOLDER"""

import argparse
from pathlib import Path

import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gapdecomp
from gapdecomp import explain


def waterbirds(data):
    df = gapdecomp.read_table(data / "predictions/waterbirds/predictions.csv")
    birds = {0: "landbird", 1: "waterbird"}
    df["bird"], df["resnet"] = df["y"].map(birds), df["pred_resnet_avg"].map(birds)
    df["background"] = df["place"].map({0: "land backgrounds", 1: "water backgrounds"})
    return explain(df, truth="bird", prediction="resnet", group="background")


def fairface(data):
    df = gapdecomp.read_table(data / "predictions/fairface/clip.csv.gz")
    df["clip"] = df["pred_race_gender"].str.rpartition("_")[2]
    return explain(df, truth="gender", prediction="clip", group="race")


def xrays(data):
    df = gapdecomp.read_table(data / "predictions/nih_chexnet.csv.gz")
    findings = [name.removeprefix("score_") for name in df if name.startswith("score_")]
    df["sex"] = df["sex"].map({"F": "women", "M": "men"})
    return explain(df, truth=findings, score="score_{}", group="sex", cluster="patient")


def lipstick(data):
    df = gapdecomp.read_table(data / "predictions/celeba_lipstick.csv.gz")
    return explain(
        df, truth="lipstick", prediction="prediction", group="gender", cluster="identity"
    )


def blond(data):
    """A logistic probe of CLIP's vectors, which scores each person without having seen them."""
    store = gapdecomp.embed.load(data / "celeba/clip.npz")
    df = pd.read_csv(data / "celeba/list_attr_celeba.txt", sep=r"\s+", skiprows=1).loc[store.ids]
    people = pd.read_csv(data / "celeba/identity_CelebA.txt", sep=" ", names=["id", "identity"])
    df = (
        people.set_index("id")
        .loc[store.ids]
        .reset_index(names="id")
        .assign(
            blond=df["Blond_Hair"].to_numpy() > 0,
            gender=df["Male"].map({1: "male", -1: "female"}).to_numpy(),
        )
    )
    probe = make_pipeline(StandardScaler(), LogisticRegression(C=0.01, max_iter=1000))
    folds = GroupKFold(5).split(df, groups=df["identity"])
    x = store.align(df["id"])
    df["probe"] = cross_val_predict(probe, x, df["blond"], cv=folds, method="predict_proba")[:, 1]
    df["blond"] = df["blond"].astype(int)
    return explain(
        df, truth="blond", score="probe", group="gender", cluster="identity", embeddings=store
    )


if __name__ == "__main__":
    reports = {own.__name__: own for own in (waterbirds, fairface, xrays, lipstick, blond)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(reports)}; default: all")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--out", type=Path, required=True)
    arguments = parser.parse_args()
    arguments.out.mkdir(exist_ok=True)
    for name in arguments.names or reports:
        why = reports[name](arguments.data)
        why.report(arguments.out / f"{name}.html")
        print(f"{name}: {why.status}", *why.findings, sep="\n- ", flush=True)
