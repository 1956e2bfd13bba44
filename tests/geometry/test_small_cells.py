"""The warning that the slope leans on small cells."""

import warnings

import numpy as np
import pandas as pd
import pytest
from helpers import shared

from gapdecomp import dispersion, embed
from gapdecomp.errors import SmallSampleWarning

NAMES = [f"a{j}" for j in range(20)]


def measure(sizes, wild=(), seed=0, **options):
    """Attribute j has ``sizes[j]`` men and 60 women. The men of ``wild`` ones are scattered."""
    rng = np.random.default_rng(seed)
    cells = [(j, "male") for j in range(20) for _ in range(sizes[j])]
    cells += [(j, "female") for j in range(20) for _ in range(60)]
    attribute, gender = map(np.array, zip(*cells, strict=True))
    spread = np.where(np.isin(attribute, wild) & (gender == "male"), 0.9, 0.5)
    x = 1 + spread[:, None] * rng.normal(size=(len(cells), 16))
    df = pd.DataFrame(attribute[:, None] == np.arange(20), columns=NAMES).assign(gender=gender)
    return dispersion(x, df, group="gender", attributes=NAMES, **options)


UNEVEN = [10, 14, *range(40, 130, 5)]


def test_the_warning_names_the_cells_the_slope_without_them_and_the_remedy():
    with pytest.warns(SmallSampleWarning) as caught:
        result = measure(UNEVEN, wild=[0, 1])
    (message,) = (str(warning.message) for warning in caught)
    raised = measure(UNEVEN, wild=[0, 1], min_cell=15)
    assert "a0 (10 images of male), a1 (14 images of male)." in message
    assert f"{result.params['typicality']:.3g} with them" in message
    assert f"{raised.params['typicality']:.3g} without" in message
    assert "min_cell=15" in message
    assert not raised.warnings


def test_later_summaries_repeat_the_warning_without_issuing_it_again():
    result = measure(UNEVEN, wild=[0, 1])
    with warnings.catch_warnings():
        warnings.simplefilter("error", SmallSampleWarning)
        for later in (result, result.regress(), result.mediate(), result.erased()):
            assert "leans on small cells" in later.summary()


@pytest.mark.parametrize(
    ("sizes", "wild"),
    [
        (range(30, 130, 5), [0, 1]),  # influential, but not small
        (range(15, 35), []),  # small, but like the rest
        (range(40, 140, 5), []),
    ],
)
def test_well_behaved_data_get_no_warning(sizes, wild):
    assert not any(measure(sizes, wild, seed).warnings for seed in range(20))


def test_a_small_cell_that_hardly_moves_the_slope_is_not_named():
    """By its given typicality the wild cell lies in the middle, where it has no leverage."""
    typicality = [0, *np.linspace(-1, 1, 19)]
    sizes = [10, *[60] * 19]
    assert not measure(sizes, [0], typicality=typicality).warnings
    assert measure(sizes, [0], typicality=[1, *typicality[1:]]).warnings


def test_the_celeba_gender_slope_leans_on_two_cells_of_men():
    df = pd.read_csv(shared("data/celeba/zero_shot.csv"))
    vectors = embed.load(shared("data/celeba/siglip.npz"))
    names = df.columns[1:41].drop(["Male", "Young"])
    with pytest.warns(SmallSampleWarning, match=r"Heavy_Makeup \(10 .* Wearing_Lipstick \(14 "):
        dispersion(vectors, df, group="Male", attributes=names, cluster="identity")
