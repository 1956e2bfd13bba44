"""The command line."""

import inspect
import io
import itertools
import json
import re
import shlex
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from models import save_images

import gapdecomp
from gapdecomp._progress import LOG_SECONDS
from gapdecomp.cli import program
from gapdecomp.cli.shared import Output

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
        ([F, "t.csv", "--prompt", "1=a cook"], "needs --images"),
    ],
)
def test_a_mistake_exits_2_with_one_message(df, cli, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    df.to_csv("t.csv")
    run = cli("decompose", *arguments)
    assert (run.status, run.out, run.err.count("Error")) == (2, "", 1)
    assert message in run.err
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


def test_the_demo_runs_the_call_that_it_shows(cli):
    run = cli("demo")
    names = {"gapdecomp": gapdecomp}
    first, call = (line.strip() for line in run.out.splitlines() if "gapdecomp." in line)
    exec(first, names)
    result = eval(call, names)
    assert run.out.endswith(f"{result.summary()}\n")
    assert result.conf_int().loc["selection", "conf_high"] < 0


@pytest.mark.parametrize("name", program.commands)
def test_help_fits_a_screen_and_names_every_flag(cli, name):
    assert name in cli("--help").out.split()
    short, whole = cli(name, "--help").out, cli(name, "--help-all").out
    usual = short.partition("Rare options")[0].rstrip().splitlines()
    assert len(usual) <= 24
    assert max(map(len, usual)) <= 80
    for option in program.commands[name].params:
        if getattr(option, "help", None) and not option.hidden:
            assert option.opts[0] in short
            assert "".join(option.help.split()) in "".join(whole.split())


@pytest.fixture(scope="module")
def example_files(tmp_path_factory, tiny):
    """The files that the help's examples name. Their model is the small one."""
    folder, rng = tmp_path_factory.mktemp("examples"), np.random.default_rng(0)
    results, vectors = gapdecomp.datasets.simulate_cooking(3000, vectors=True)
    results["fixed"] = results["correct"] | (results.index % 3 == 0)
    results["caption"] = results["kind"].astype("string").fillna("something else")
    names = ["hat", "glasses", "smiling", "beard", "earrings"]
    faces = pd.DataFrame(rng.random((400, 5)) < 0.4, columns=names)
    faces = faces.assign(id=range(400), person=np.arange(400) // 4, age=rng.integers(80, size=400))
    faces["gender"] = np.where(faces["person"] % 2, "male", "female")
    photos = sorted(path.name for path in save_images(folder / "photos", 80).iterdir())
    labels = {"id": photos, "cooking": [0, 1] * 40, "gender": ["f", "f", "m", "m"] * 20}
    tables = {
        "results": results,
        "captioned": results[["id", "gender", "caption"]],
        "pool": results.assign(id="another " + results["id"]),
        "predictions": gapdecomp.datasets.simulate_predictions(1000),
        "faces": faces,
        "labels": pd.DataFrame(labels),
    }
    for name, table in tables.items():
        table.to_csv(folder / f"{name}.csv", index=False)
    vectors.save(folder / "results.npz")
    of_faces = gapdecomp.embed.Embeddings(faces["id"], 1 + rng.normal(size=(400, 16)), tiny)
    of_faces.save(folder / "faces.npz")
    tried = gapdecomp.compare_repairs(of_faces, faces, group="gender", classes="hat")
    tried.classifier("probe").save(folder / "fix.npz")
    gapdecomp.embed.Encoder(tiny).images(folder / "photos", out=folder / "store")
    return folder


@pytest.mark.parametrize("name", program.commands)
def test_the_example_in_the_help_runs(cli, name, example_files, tiny, monkeypatch):
    monkeypatch.chdir(example_files)
    example = cli(name, "--help").out.partition("Example:")[2].partition("\n\n")[0]
    first, *words = shlex.split(example.replace("\\\n", ""))
    run = cli(*words, *(["--model", tiny] if "photos" in words else []))
    assert (first, words[0], run.status) == ("gapdecomp", name, 0), run.err


@pytest.mark.parametrize("name", [name for name in program.commands if name != "embed"])
def test_every_output_is_refused_before_any_work_if_read_only_or_named_twice(cli, name, tmp_path):
    outputs = [own for own in program.commands[name].params if isinstance(own.type, Output)]
    assert outputs
    for option in outputs:
        path = tmp_path / f"mine{(*option.type.suffixes, '.html')[0]}"
        path.write_text("mine")
        path.chmod(0o444)
        run = cli(name, option.opts[0], path)
        path.chmod(0o644)
        assert (run.status, "read-only" in run.err) == (2, True), run.err
        for other in set(outputs) - {option}:
            assert "the same file" in cli(name, option.opts[0], path, other.opts[0], path).err


def test_long_work_reaches_a_log_unasked(df, cli, tmp_path, monkeypatch):
    df.to_csv(tmp_path / "t.csv", index=False)
    command = ["decompose", F, tmp_path / "t.csv", "--bootstrap", 40]
    assert "bootstrap" not in cli(*command).err
    clock = itertools.count(step=LOG_SECONDS)
    monkeypatch.setattr("tqdm.std.time", lambda: next(clock))
    assert re.fullmatch(r"(bootstrap: +\d+% \d+/40 [^\r\n]*\n)+", cli(*command).err)
    assert "bootstrap" not in cli(*command, "--no-progress").err


@pytest.mark.parametrize("flags", ["", "--sensitivity", "--format=csv", "--report=r.html"])
def test_a_warning_is_printed_once(df, cli, tmp_path, monkeypatch, flags):
    monkeypatch.chdir(tmp_path)
    df.assign(x=df["x"].mask(df.index < 3)).to_csv("t.csv", index=False)
    run = cli("decompose", F, "t.csv", "--covariates", "x", *flags.split())
    assert run.status == 0
    assert (run.out + run.err).count("Warning: Dropped 3") == 1


def test_photos_in_one_command_are_the_three_steps(cli, tiny, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_images(tmp_path / "photos", 85)
    ids = sorted(path.name for path in (tmp_path / "photos").iterdir())[:80]
    labels = pd.DataFrame({"id": ids, "d": [0, 1] * 40, "g": [0, 0, 1, 1] * 20})
    labels.iloc[::-1].to_csv("t.csv", index=False)
    prompts = ["--prompt", "1=a cook", "--prompt", "0=a dog"]
    photos = ["t.csv", "--images", "photos", "--model", tiny, "--format=csv"]

    assert "neither" in cli("decompose", "right ~ d | g", *photos).err
    assert "no column 'sex'" in cli("decompose", "right ~ d | sex", *photos, *prompts).err
    for id, message in (("file", "with --id"), ("g", "No value of 'g' is a path within photos")):
        assert message in cli("decompose", "right ~ d | g", *photos, *prompts, "--id", id).err
    assert not (tmp_path / "photos-vectors").exists()
    one = cli("decompose", "right ~ d | g", *photos, *prompts)
    assert one.status == 0, one.err
    assert sorted(gapdecomp.embed.load("photos-vectors").ids) == ids

    cli("zero-shot", "t.csv", "--embeddings=photos-vectors", "--truth=d", "--out=o.csv", *prompts)
    steps = ["correct ~ d | g", "o.csv", "--format=csv"]
    assert cli("decompose", *steps, "--covariates", "photos-vectors").out == one.out
    assert cli("decompose", *steps, *photos[1:]).out == one.out

    labels.assign(right=[0, 1, 1, 1, 1] * 16).to_csv("own.csv", index=False)
    concept = ["--concept", "park=a park", "--format=json"]
    named = cli("decompose", "right ~ d | g", "own.csv", *photos[1:-1], *concept)
    assert "composition[park]" in named.out, named.err

    (tmp_path / "photos" / ids[0]).unlink()
    for command in (["right ~ d | g", "o.csv", *prompts], steps[:2]):
        run = cli("decompose", *command, *photos[1:-1])
        assert (run.status, f"1 of 80 rows with no photo: {ids[0]!r}" in run.err) == (0, True), (
            run.err
        )


def test_no_output_holds_a_local_models_path(cli, example_files, tiny, monkeypatch):
    monkeypatch.chdir(example_files)
    faces = "faces.csv --embeddings faces.npz --group gender"
    for command in (
        "decompose hat~smiling|gender faces.csv --embeddings faces.npz --format json",
        f"explain {faces} --truth hat --prediction beard --format json",
        f"compare-repairs {faces} --classes hat --save kept.npz --save-method probe --format json",
        f"dispersion {faces} --attributes hat,glasses,smiling,beard,earrings --format json",
        f"leaderboard {faces} --k 20 --splits 2 --format json",
        f"repair {faces} --save kept.npz",
    ):
        run = cli(*command.split())
        assert run.status == 0, run.err
        saved = str(dict(np.load("kept.npz"))) if "--save" in command else ""
        assert tiny.partition(":")[2] not in run.out + saved, command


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
