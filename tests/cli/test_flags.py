"""Repeated flags, and the flags that describe a table."""

import io

import numpy as np
import pandas as pd
import pytest
from helpers import table

import gapdecomp
from gapdecomp.cli import program

F = "y ~ d | g"
DF = table(400)
DF = DF.assign(r=DF["person"] % 2, s=DF["person"] // 2 % 2, t=(DF["z"] > 0) * 1, id=DF.index)
TERMS = ["x", "place", "C(q)", "poly(z, 2)", "I(w^2)", "r + s"]
SCREEN = ["screen", "--group", "g", "--min-cell", 5]
SETS = ["training-sets", "d | g", "--size", 60]
# For each list flag: a command, and the flag's values.
LISTS = {
    "--covariates": (["decompose", F], TERMS),
    "--settings": (["decompose", F], TERMS),
    "--conditional-on": (["decompose", F, "--covariates", "x"], ["q", "r"]),
    "--trim": (["decompose", F, "--covariates", "x", "--conditional-on", "q"], [0.1, 0.2]),
    "--mediator": (["mediate", "y ~ d", "--bootstrap", 0], ["x", "z", "q"]),
    "--absorb": (["audit", "y | g"], ["place", "q", "r"]),
    "--classes": (SCREEN, ["d", "q", "r"]),
    "--outcomes": ([*SCREEN, "--classes", "d,q"], ["hit", "y"]),
    "--untreated": ([*SCREEN, "--classes", "d,q,r"], ["d=1", "q=0", "r=1"]),
    "--features": (SETS, ["q", "r"]),
    "--feature-target": ([*SETS, "--features", "q,r"], ["q=0.4", "r=0.6"]),
    "--attributes": (
        ["dispersion", "--group", "g", "--embeddings", "v.npy"],
        [*"dqrst", "hit"],
    ),
}


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    DF.to_csv("t.csv", index=False)
    np.save("v.npy", 1 + np.random.default_rng(0).normal(size=(400, 8)))


def assert_repeats_as_commas(cli, command, flag, values):
    def run(*texts):
        return cli(*command, "t.csv", *(f"{flag}={text}" for text in texts), "--format", "json")

    repeated = run(*values)
    assert repeated.status == 0, repeated.err
    assert repeated == run(",".join(map(str, values)))
    assert repeated.out != run(values[-1]).out


@pytest.mark.parametrize("flag", LISTS)
def test_repeating_a_list_flag_equals_its_comma_form(files, cli, flag):
    command, values = LISTS[flag]

    assert_repeats_as_commas(cli, command, flag, values)


@pytest.mark.parametrize(
    ("command", "flag", "values"),
    [
        (["audit", "y | g"], "--margin", [-0.1, 0.3]),
        (["audit", "y | g"], "--header", [0, 1]),
        (["audit", "y | g"], "--covariates", ["x", "z"]),
        (["mediate", "y ~ d", "--mediator", "q"], "--covariates", ["x", "z"]),
        ([*SCREEN, "--classes", "d", "--outcomes", "y"], "--covariates", ["x", "z"]),
    ],
)
def test_the_other_commands_lists(files, cli, command, flag, values):
    assert_repeats_as_commas(cli, command, flag, values)


def test_every_flag_that_takes_a_list_may_be_repeated():
    options = [option for command in program.commands.values() for option in command.params]
    lists = [o for o in options if o.metavar and ("NAMES" in o.metavar or "," in o.metavar)]
    assert len(lists) > 20
    assert [option.opts for option in lists if not option.multiple] == []


def test_repeating_any_other_flag_is_not_silent(files, cli):
    run = cli("audit", "y | g", "t.csv", "--cluster", "place", "--cluster", "person")
    assert "--cluster takes one value, so only the last" in run.err
    assert "takes one value" not in cli("audit", "y | g", "t.csv", "--cluster", "person").err
    run = cli(*SETS, "t.csv", "--features", "q", "--feature-target", "q=0.4,q=0.6")
    assert (run.status, "'q' is given more than one value" in run.err) == (2, True)


def test_flags_describe_the_table_and_name_levels(files, cli):
    odd = DF.assign(d=DF["d"].map({1: "да", 0: "нет"}))
    with open("odd.txt", "w", encoding="cp1251") as file:
        file.write("~".join("abcdefghijklmno") + "\n" + odd.to_csv(sep="~", index=False))
    flags = ["--encoding", "cp1251", "--sep", "~", "--header", 1, "--untreated", "нет"]
    assert cli("decompose", F, "odd.txt", *flags, "--format", "csv") == cli(
        "decompose", F, "t.csv", "--format", "csv"
    )
    pair = {"mediator": "x", "focal": "park", "reference": "farm", "bootstrap": 0}
    run = cli(
        "mediate", "y ~ place", "t.csv", *(f"--{k}={v}" for k, v in pair.items()), "--format=csv"
    )
    expected = gapdecomp.mediate("y ~ place", DF, **pair).params
    np.testing.assert_allclose(pd.read_csv(io.StringIO(run.out))["estimate"], expected)
