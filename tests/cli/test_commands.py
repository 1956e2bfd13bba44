"""The command line."""

import inspect
import io
import json
import subprocess
import sys

import pandas as pd
import pytest

import gapdecomp
from gapdecomp.cli import program

F = "y ~ d | g"


def test_the_command_gives_the_functions_numbers(df, cli, tmp_path):
    df.to_csv(tmp_path / "t.csv", index=False)
    flags = (
        "--covariates x,place --cluster person --bootstrap 40 --seed 3 --interval bca "
        "--reference 1 --progress"
    )
    files = ["--plot", tmp_path / "p.png", "--report", tmp_path / "r.html"]
    run = cli("decompose", F, tmp_path / "t.csv", *flags.split(), "--format", "csv", *files)
    expected = gapdecomp.decompose(
        F,
        df,
        covariates=["x", "place"],
        cluster="person",
        bootstrap=40,
        rng=3,
        interval="bca",
        reference=1,
    )
    ours = pd.read_csv(io.StringIO(run.out), converters=dict.fromkeys(range(1, 7), float))
    pd.testing.assert_frame_equal(ours, expected.tidy(), check_exact=True)
    assert "40/40" in run.err
    assert (tmp_path / "p.png").read_bytes().startswith(b"\x89PNG")
    assert "Drivers of selection" in (tmp_path / "r.html").read_text()


def test_json_is_strict_and_stdin_works(df):
    command = [sys.executable, "-m", "gapdecomp", "decompose", F, "-", "--format", "json"]
    run = subprocess.run(command, input=df.to_csv(), capture_output=True, text=True, check=True)
    content = json.loads(run.stdout, parse_constant=pytest.fail)
    assert content["terms"][4] | {"p_value": None, "estimate": 0} == content["terms"][4]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["y ~ dd | g", "t.csv"], "Did you mean 'd'"),
        ([F, "absent.csv"], "No such file"),
        ([F, "t.csv", "--covariates", "x,plase"], "Did you mean 'place'"),
        ([F, "t.csv", "--covariates", "I(open('ran', 'w'))"], "not among the functions"),
        ([F, "t.csv", "--plot", "nowhere/p.png"], "does not exist"),
        ([F, "t.csv", "--report", "t.csv"], "overwrite the input"),
    ],
)
def test_a_mistake_exits_2_with_one_message(df, cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    df.to_csv("t.csv")
    run = cli("decompose", *arguments)
    assert (run.status, run.out, run.err.count("Error")) == (2, "", 1)
    assert message in run.err
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


def test_demo(cli):
    run = cli("demo")
    assert run.status == 0
    assert "male - female" in run.out
    assert "0.3114" in run.out  # the raw log-wage gap in Card's data


def test_import_and_help_load_nothing_heavy():
    code = (
        "import sys, gapdecomp.cli as c\n"
        "for name in [[], *([n] for n in c.program.commands)]:\n"
        "    c.program.main([*name, '--help'], standalone_mode=False)\n"
        "sys.exit(' '.join({'numpy', 'pandas', 'scipy', 'matplotlib', 'torch'} & "
        "set(sys.modules)) or 0)"
    )
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (run.returncode, run.stderr) == (0, "")


def test_settings_are_listed_or_repeated_and_drawn(df, cli, tmp_path):
    df.to_csv(tmp_path / "t.csv", index=False)
    start = ["decompose", "hit ~ d | g", tmp_path / "t.csv", "--format", "json"]
    listed = cli(*start, "--settings", "x,place", "--plot", tmp_path / "p.svg")
    assert cli(*start, "--settings", "x", "--settings", "place").out == listed.out
    ours = pd.DataFrame(json.loads(listed.out)["tables"]["By setting"])
    expected = gapdecomp.decompose("hit ~ d | g", df, settings=["x", "place"]).by_setting()
    pd.testing.assert_frame_equal(ours, expected)
    assert "place=farm" in (tmp_path / "p.svg").read_text(encoding="utf-8")
    cli(*start, "--covariates", "x", "--plot", tmp_path / "p.svg", "--plot-kind", "drivers")
    assert "(remainder)" in (tmp_path / "p.svg").read_text(encoding="utf-8")
    assert "needs --plot" in cli(*start, "--plot-kind", "drivers").err


def test_a_flags_default_is_its_arguments():
    for name, command in program.commands.items():
        module = gapdecomp.retrieval if name == "leaderboard" else gapdecomp
        function = getattr(module, name.replace("-", "_"), None)
        if not inspect.isfunction(function):
            continue
        arguments = inspect.signature(function).parameters
        for option in command.params:
            if (
                option.name in arguments
                and getattr(option, "show_default", False)
                and not option.multiple
            ):
                assert option.default == arguments[option.name].default, (name, option.name)


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--nuisance own.csv --report own.csv", "would overwrite the input own.csv"),
        ("--covariates x,store --report store/manifest.json", "would overwrite the input store"),
        ("--plot both.svg --report ./both.svg", "the same file"),
    ],
)
def test_no_output_replaces_an_input_or_another_output(cli, tmp_path, monkeypatch, flags, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "store").mkdir()
    for name in ("t.csv", "own.csv", "store/manifest.json"):
        (tmp_path / name).write_text("mine")
    run = cli("decompose", F, "t.csv", *flags.split())
    assert (run.status, message in run.err) == (2, True), run.err
    assert {path.read_text() for path in tmp_path.rglob("*.*")} == {"mine"}
