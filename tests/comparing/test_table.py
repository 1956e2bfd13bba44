"""Results side by side: what each format holds, read back from the format itself."""

import io
import pickle
import shutil
import subprocess

import numpy as np
import pandas as pd
import pytest
from helpers import said
from helpers import table as simulated
from hypothesis import given, settings
from hypothesis import strategies as st
from models import needs

import gapdecomp
from gapdecomp import GapDecompError, table

DF = simulated(1200).assign(id=lambda df: df.index)
DF["new"] = (DF["y"] + 0.5 * DF["z"] + 0.4 * DF["g"] > 0.4).astype(int)
ODD = r"[<b>] 5% a_b & \input{x} $#^~*"


def fit(outcome="hit", data=DF, **options):
    return gapdecomp.decompose(f"{outcome} ~ d | g", data, **options)


A = fit(covariates="x")
B = fit("new", DF[:1000], covariates="x")
WARNED = fit(data=DF.assign(hit=DF["hit"].where(DF.index > 2)))


def cells(result):
    return result.summary().tables[""].to_numpy().tolist()


def test_errors_stand_beneath_their_estimates():
    rows = cells(table({"A": A, "B": B}, digits=4))
    for column, result in enumerate((A, B), start=1):
        expected = result.tidy()
        assert [row[0] for row in rows[:10:2]] == list(expected["term"])
        assert [float(row[column]) for row in rows[:10:2]] == list(expected["estimate"].round(4))
        assert [row[column] for row in rows[1:10:2]] == [
            f"({e:.4f})" for e in expected["std_error"]
        ]
    assert rows[10:] == [["n", "1,200", "1,000"], ["Gap", "g=1 - g=0", "g=1 - g=0"]]


def test_stars_follow_the_p_values_and_come_with_their_legend():
    results = {n: fit(data=DF[:n], covariates="x") for n in (150, 300, 1200)}
    starred = table(results, stars=True)
    counts = [row[column].count("*") for column in (1, 2, 3) for row in cells(starred)[:10:2]]
    p_values = starred.tidy()["p_value"]
    assert counts == [sum(p < cut for cut in (0.05, 0.01, 0.001)) for p in p_values]
    assert len(set(counts)) > 2
    assert "* p < 0.05, ** p < 0.01, *** p < 0.001" in said(starred)
    assert "*" not in said(table(results))


@settings(max_examples=6)
@given(st.integers(-9, 6))
def test_no_scale_rounds_an_error_away(power):
    result = fit("y", DF.assign(y=DF["y"] * 10.0**power), covariates="x")
    shown = [float(row[1].strip("()")) for row in cells(table({"A": result}))[1:10:2]]
    np.testing.assert_allclose(shown, result.tidy()["std_error"], rtol=0.05)


def test_different_analyses_line_up_by_term_and_key():
    change = gapdecomp.compare({"A": A, "B": B})
    three = fit(untreated_outcome=1)
    mediation = gapdecomp.mediate("y ~ g", DF, mediator="x", bootstrap=0)
    results = {"3": three, "A": A, "B - A": change, "M": mediation}
    rows = cells(table(results | {"T": gapdecomp.audit("y | g", DF)}))
    terms = [row[0] for row in rows if row[0]]
    assert [term for term in terms if term in A.params] == list(A.params.index)
    by_term = {row[0]: row[1:] for row in rows}
    assert [bool(cell) for cell in by_term["baseline"]] == [False, True, True, False, False]
    assert by_term["Change"] == ["", "", "B - A", "", ""]

    keyed = table({"C": gapdecomp.compare({"A": A, "B": B, "again": B})})
    assert [row[0] for row in cells(keyed) if row[0]] == ["B", "again"]
    assert list(keyed.tidy())[:4] == ["result", "model", "term", "estimate"]


def test_a_screens_stars_use_its_adjusted_p_values():
    screen = gapdecomp.screen(
        DF, classes=["d", "q"], group="g", outcomes=["hit", "new"], adjust="bh"
    )
    result = table({"S": screen}, stars=True)
    own = screen.tidy()
    p_values = own["p_adjusted"].fillna(own["p_value"])
    counts = [row[-1].count("*") for row in cells(result)[: 2 * len(own) : 2]]
    assert counts == [sum(p < cut for cut in (0.05, 0.01, 0.001)) for p in p_values]
    assert "adjusted" in said(result)


def test_what_could_be_misread_is_said():
    assert "(fixed): no sampling error" in said(table({"A": fit()}))
    assert "(fixed)" not in said(table({"A": A}))
    assert "opposite directions" in said(table({"A": A, "B": fit(focal=0)}))
    with pytest.warns(gapdecomp.errors.UnusedOptionWarning, match="Did you mean 'total'"):
        table({"A": A}, labels={"totl": "Gap"})


def test_a_comparison_beside_its_fits_does_not_repeat_their_warnings():
    change = gapdecomp.compare({"A": WARNED, "B": fit("new")})
    assert said(table({"A": WARNED, "B - A": change})).count("Dropped 3") == 1


@pytest.mark.parametrize("suffix", [".txt", ".html", ".tex", ".json"])
def test_saved_tables_keep_the_warnings_and_labels(tmp_path, suffix):
    with pytest.warns(gapdecomp.errors.DroppedRowsWarning, match="Mine: Dropped 3"):
        result = table({"Mine": WARNED, ODD: A}, labels={"total": ODD})
    path = tmp_path / f"t{suffix}"
    pickle.loads(pickle.dumps(result)).save(path)
    text = path.read_text(encoding="utf-8")
    assert "Mine: Dropped 3" in text
    if suffix == ".html":
        assert text.count("[&lt;b&gt;] 5% a_b &amp;") == 3 and "[<b>]" not in text
    if suffix == ".tex":
        assert r"\input" not in text and "% Warning" not in text
        rows = [line for line in text.splitlines() if line.endswith(r"\\")]
        assert {row.count(" & ") for row in rows} == {2}


def test_word_holds_the_same_cells():
    docx = needs("docx")
    result = table({"Mine": WARNED, ODD: A}, stars=True, labels={"total": f"{ODD}\x00\uffff"})
    document = docx.Document(io.BytesIO(result.to_word()))
    header, *rows = ([cell.text for cell in row.cells] for row in document.tables[0].rows)
    assert header == ["", "Mine", ODD]
    assert rows[0][0].strip() == ODD
    assert [row[1:] for row in rows] == [[c.lstrip("+") for c in row[1:]] for row in cells(result)]
    assert document.paragraphs[-1].text.startswith("Warning: For Mine: Dropped 3")


def test_the_warning_of_a_result_is_printed_below_its_table():
    _, below = WARNED.to_latex().split(r"\end{tabular}")
    assert r"\par{\footnotesize Warning: Dropped 3" in below


@pytest.mark.skipif(not shutil.which("pdflatex") or not shutil.which("pdftotext"), reason="no TeX")
def test_the_latex_compiles_and_shows_every_label(tmp_path):
    shown = {"≥60": "≥60", "χ ≤ 5": "χ≤5", "--flag": "--flag", "18–24": "18–24", "男": "[U+7537]"}
    alphabets = "".join(map(chr, [*range(32, 0x250), *range(0x370, 0x460), *range(0x2000, 0x2300)]))
    words = " ".join(alphabets[at : at + 4] for at in range(0, len(alphabets), 4))
    gapdecomp.write_table(pd.DataFrame({"label": list(shown)}), tmp_path / "a.tex", note=words)
    table({ODD: WARNED, "Þórður": A}, stars=True, labels={"total": ODD}).save(tmp_path / "b.tex")
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "t.tex").write_text(start + r"\input{a}\input{b}\end{document}")
    command = ["pdflatex", "-interaction=nonstopmode", "t.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert run.returncode == 0, run.stdout.decode(errors="replace")
    text = subprocess.check_output(["pdftotext", tmp_path / "t.pdf", "-"]).decode().replace(" ", "")
    assert [label for label in [*shown.values(), "Dropped3"] if label not in text] == []


def test_csv_and_the_plot_hold_the_estimates(tmp_path):
    result = table({"A": A, "_B$": B})
    result.save(tmp_path / "t.csv", level=0.9)
    saved = pd.read_csv(tmp_path / "t.csv")
    np.testing.assert_allclose(saved["conf_low"][5:], B.conf_int(level=0.9)["conf_low"])
    ax = result.plot()
    np.testing.assert_allclose(ax.collections[-1].get_offsets()[:, 0], B.params)
    assert len(ax.get_legend().get_texts()) == 2
    assert result.report().count("<img") == 1


def test_bad_input():
    sets = gapdecomp.training_sets("d | g", DF, features=["q"], size=60)
    for call, message in [
        (lambda: table(A), "dict of labelled results"),
        (lambda: table({}), "at least 1"),
        (lambda: table({"S": sets}), "has no 'estimate'"),
        (lambda: table({"A": A}, labels=["x"]), "labels must be a dict"),
        (lambda: table({"A": A}, stars=[0.1]), "True or False"),
        (lambda: table({"A": A}, digits=-1), "digits"),
        (lambda: table({"A": A}).save("t.pdf"), "must end in"),
    ]:
        with pytest.raises(GapDecompError, match=message):
            call()


def test_several_groups_and_classes():
    a, b = (gapdecomp.decompose_groups(f"{y} ~ d | place", DF) for y in ("hit", "new"))
    rows = cells(table({"A": a, "B": b}, digits=4))
    assert [row[0] for row in rows if row[0]] == list(a)
    assert [float(row[3]) for row in rows[:-2:2]] == list(b.tidy()["estimate"].round(4))
    assert rows[-1][2:] == [f"each group - {a.reference}"] * 2
    many = gapdecomp.decompose("hit ~ place | g", DF)
    assert cells(table({"Many": many, "A": A}))[2][:2] == ["baseline", ""]


def test_a_mediation_keeps_its_contrast_and_its_coding():
    df = DF.assign(hit=np.where(DF["hit"], "employed", "unemployed"))
    result = gapdecomp.mediate(
        "hit ~ x", df, mediator="z", link="logit", x_values=(2, -1), bootstrap=0
    )
    text = said(table({"A": result}))
    assert "from 2 to -1" in text
    assert "coded 1 for unemployed" in text


def test_weights_of_one_name_that_differ_are_warned_of_in_a_comparison():
    fits = {"A": fit(weights="w"), "B": fit(data=DF.assign(w=DF["w"] + DF["d"]), weights="w")}
    assert "have different weights" in said(gapdecomp.compare(fits))
