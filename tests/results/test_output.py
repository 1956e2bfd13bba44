"""Summaries, plots and reports."""

import inspect
import os
from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from every_result import every_result

import gapdecomp
from gapdecomp._files import atomic
from gapdecomp.results import html, latex, plots, text
from gapdecomp.results.blocks import Cautions, Facts, Findings, Table

F = "y ~ d | g"
HOSTILE = r"<script>$\bad{50%}_&$"


def test_labels_stay_text(df):
    named = df.assign(g=df.g.map({0: "a", 1: HOSTILE})).rename(columns={"x": HOSTILE, "d": "<b>"})
    result = gapdecomp.decompose("y ~ <b> | g", named, covariates=[HOSTILE])
    for page in (result._repr_html_(), result.report()):
        assert "<script" not in page
        assert "&lt;script&gt;" in page
    assert result.report().count("data:image/svg+xml") == 4
    assert r"\textless{}script\textgreater{}\$\textbackslash{}bad\{50\%\}\_\&\$" in latex.render(
        [Table("", result.by_group())]
    )
    assert b"50%}_&amp;$" in plots.render(result.plot, "svg")


def test_plots_draw_the_results_numbers(df):
    result = gapdecomp.decompose(F, df, covariates="x")
    bars, points = result.plot().collections
    np.testing.assert_allclose(points.get_offsets()[:, 0], result.params)
    np.testing.assert_allclose([s[:, 0] for s in bars.get_segments()], result.conf_int())
    left, removed = result.plot(kind="waterfall").containers
    np.testing.assert_allclose(left.datavalues, result.interventions()["estimate"])
    np.testing.assert_allclose(
        removed.datavalues, result.params[["selection", "prevalence", "effect"]]
    )
    areas = [patch.get_data().values.sum() for patch in result.plot(kind="overlap").patches]
    np.testing.assert_allclose(areas, [-1, -1, 1, 1] * 2)


def test_an_interrupted_write_leaves_the_old_file(tmp_path):
    (tmp_path / "f").write_text("old")
    with pytest.raises(KeyboardInterrupt), atomic(tmp_path / "f") as stream:
        stream.write(b"half")
        raise KeyboardInterrupt
    assert [path.read_text() for path in tmp_path.iterdir()] == ["old"]


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664, 0o755])
def test_a_replaced_file_keeps_its_mode_and_its_draft_is_private(tmp_path, mode):
    path = tmp_path / "f"
    path.write_text("old")
    path.chmod(mode)
    with atomic(path) as stream:
        stream.write(b"new")
        assert os.fstat(stream.fileno()).st_mode & 0o077 == 0
    assert (path.read_text(), path.stat().st_mode & 0o777) == ("new", mode)


def test_a_read_only_file_is_not_replaced(df, tmp_path):
    path = tmp_path / "f.csv"
    path.write_text("old")
    path.chmod(0o444)
    with pytest.raises(gapdecomp.GapDecompError, match="read-only"):
        gapdecomp.write_table(df, path)
    assert [own.read_text() for own in tmp_path.iterdir()] == ["old"]


def test_a_warning_comes_before_the_numbers(df):
    result = gapdecomp.audit("y | g", df.assign(y=df["y"].mask(df.index < 3)))
    assert 0 < str(result).index("Warning") < str(result).index("estimate")
    assert 0 < result.report().index("<b>Warning") < result.report().index("<table>")


def test_crowded_points_can_all_be_named():
    from matplotlib.figure import Figure

    x, names = np.r_[0, 1, [0.5] * 10], [f"method {i}" for i in range(12)]
    written = {}
    for far in (False, True):
        ax = Figure().subplots()
        ax.scatter(x, x)
        plots.name_points(ax, x, x, names, far=far)
        written[far] = {text.get_text() for text in ax.texts}
    assert written[False] < written[True] == set(names)


def test_each_renderer_shows_each_block_as_text():
    blocks = [
        Facts(HOSTILE, {HOSTILE: "fact\x1b"}),
        Table(HOSTILE, pd.DataFrame({HOSTILE: ["007", "1e3"], "n": [1.5, np.nan]})),
        Table("empty", pd.DataFrame({"nothing": []})),
        Findings([HOSTILE]),
        Cautions([HOSTILE]),
    ]
    printed = text.render(blocks)
    assert printed.count(HOSTILE) == 6
    assert [line.split() for line in printed.splitlines() if line.startswith(("007", "1e3"))] == [
        ["007", "1.5000"],
        ["1e3"],
    ]
    assert "\x1b" not in printed
    page = html.render(blocks)
    assert page.count("&lt;script&gt;") == 6
    assert latex.render(blocks).count(r"\textless{}script") == 5


def test_every_method_with_a_level_refuses_a_percentage():
    accepted = []
    for name, (result, _) in every_result(1).items():
        for method, function in inspect.getmembers(type(result), inspect.isfunction):
            own = inspect.signature(function).parameters
            needed = [one for one in own.values() if one.default is one.empty]
            if "level" in own and len(needed) == 1 and not method.startswith("_"):
                with suppress(gapdecomp.GapDecompError):
                    if len(function(result, level=95)):  # an empty table has no intervals
                        accepted.append((name, method))
    assert accepted == []
