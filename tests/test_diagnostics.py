"""Diagnostics are records, and become English only when they are shown."""

import pickle

import pytest
from helpers import table

import gapdecomp
from gapdecomp import diagnostics


def test_a_warning_carries_its_code_and_values():
    df = table().assign(x=lambda df: df.x.mask(df.index < 12))
    with pytest.warns(gapdecomp.errors.DroppedRowsWarning) as issued:
        result = gapdecomp.decompose("y ~ d | g", df, covariates="x")
    for found in (result.warnings, [pickle.loads(pickle.dumps(w.message)) for w in issued]):
        assert {warning.code: warning.values for warning in found}["dropped_rows"]["dropped"] == 12


def test_users_text_is_never_a_format_string():
    df = table().rename(columns={"x": "{x} {0}"})
    df["{y}"] = df["{x} {0}"]
    result = gapdecomp.decompose("y ~ d | g", df, covariates=["{x} {0}", "{y}"])
    assert "'{y}'" in result.summary()


def test_many_parts_warn_once_for_each_code():
    def thin(rows):
        return diagnostics.warning(
            gapdecomp.errors.SmallSampleWarning, "thin", "{rows} rows.", rows=rows
        )

    other = diagnostics.warning(gapdecomp.errors.SmallSampleWarning, "other", "Else.")
    parts = {"a": [thin(3)], "b": [thin(4), other, diagnostics.note("said", "A note.")]}
    assert [str(one) for one in diagnostics.once_of_each(parts, "theirs")] == [
        "For a: 3 rows. Likewise for 'b': see theirs.",
        "For b: Else.",
    ]
