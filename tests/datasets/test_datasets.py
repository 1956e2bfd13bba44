"""The readers, on the real files and on small ones in the official formats."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import shared
from synthetic import OBJECTS, PEOPLE, write_coco, write_miap, write_rotations

from gapdecomp import GapDecompError, GapDecompWarning, datasets
from gapdecomp.datasets import scenes


def test_celeba_in_both_forms(tmp_path):
    table = datasets.read_celeba(shared("data/celeba"))
    assert (len(table), table["identity"].nunique(), len(table.attrs["attributes"])) == (
        202_599,
        10_177,
        38,
    )
    expected = pd.read_csv(shared("data/celeba/zero_shot.csv"), index_col="id").iloc[:, :41]
    np.testing.assert_array_equal(
        table.set_index("id").loc[expected.index, expected.columns], expected
    )
    (2 * expected.iloc[:, :40] - 1).rename_axis("image_id").to_csv(
        tmp_path / "list_attr_celeba.csv"
    )
    with pytest.warns(GapDecompWarning, match="identity_CelebA.txt"):
        again = datasets.read_celeba(tmp_path)
    np.testing.assert_array_equal(again["gender"] == "male", expected["Male"])
    np.testing.assert_array_equal(again["age"] == "young", expected["Young"])


def test_utkface_with_all_its_names(tmp_path):
    for name in shared("data/utkface/all_file_names.txt").read_text().splitlines():
        (tmp_path / name).touch()
    table = datasets.read_utkface(tmp_path).set_index("id")
    assert len(table) == 23_708
    assert table.attrs["missing"]["race"] == {"mixed": 0, "unknown": 3}
    assert table.loc["55_0_0_20170116232725357jpg.chip.jpg"].tolist() == [55, "male", "White"]
    expected = pd.read_csv(shared("data/utkface/labels.csv"), index_col="id")
    np.testing.assert_array_equal(table.loc[expected.index].astype(str), expected.astype(str))


def test_fairface_ages_that_became_dates():
    clean = datasets.read_fairface(shared("data/fairface"))
    pd.testing.assert_frame_equal(
        datasets.read_fairface(shared("data/fairface/fairface_label_val_excel_mangled.csv")), clean
    )
    assert len(clean) == 10_954
    assert clean.notna().all().all()


def test_fairfaces_names_may_be_typed_with_spaces(tmp_path):
    rows = "File,Age,Gender,Race,Service Test\nval/1.jpg,3-9,Male,Black,TRUE\n"
    (tmp_path / "fairface_label_val.csv").write_text(rows)
    assert datasets.read_fairface(tmp_path)["service_test"].tolist() == [True]


@pytest.mark.parametrize("how", [{}, {"sep": ";", "quoting": 1}, {"sep": "\t", "index": True}])
def test_flickrs_captions_as_a_table(tmp_path, how):
    captions = ['A woman , in a "hat" .', "A dog ."]
    table = pd.DataFrame({"Caption": captions, "Image": "1.jpg"})
    table.to_csv(tmp_path / "captions.txt", **{"index": False, **how})
    assert datasets.read_flickr(tmp_path).to_numpy().tolist() == [["1.jpg", captions, "female"]]


def test_celebas_groups_are_no_attributes_in_any_case(tmp_path):
    (tmp_path / "list_attr_celeba.csv").write_text("IMAGE_ID,MALE,SMILING,YOUNG\n1.jpg,1,-1,1\n")
    assert datasets.read_celeba(tmp_path).attrs["attributes"] == ["SMILING"]


def test_glasgow():
    norms = datasets.read_glasgow(shared("data/norms/glasgow.csv"))
    plain = norms[norms["sense"].isna()].set_index("word")
    assert len(norms) == 5553
    assert plain.index.is_unique
    assert plain.loc["abattoir", ["gender", "gender_sd", "gender_n"]].tolist() == [5.391, 1.170, 23]
    assert plain.loc[["true", "false", "none"], "arousal"].tolist() == [5.743, 4.636, 3.0]
    assert "river" in set(norms.query("word == 'bank'")["sense"])


@pytest.mark.parametrize(
    ("name", "reader"), [("coco", datasets.read_coco), ("flickr8k", datasets.read_flickr)]
)
def test_caption_genders_never_contradict_an_independent_rule(name, reader):
    table = reader(shared(f"data/{name}"))
    theirs = pd.read_csv(shared(f"data/{name}/caption_gender.csv"), index_col="id")["gender"]
    theirs = theirs[theirs != "both"]
    ours = table.set_index("id")["gender"][theirs.index].dropna()
    assert (ours == theirs[ours.index]).all()
    assert len(ours) > 0.95 * len(theirs)
    assert sum(table.attrs["missing"]["gender"].values()) == table["gender"].isna().sum()


def test_official_coco_records_and_princetons_labels(tmp_path):
    folder = shared("data/formats/coco")
    table = datasets.read_coco(folder)
    assert len(table) == 79
    assert (table["captions"].map(len) >= 5).all()
    assert (table[table.attrs["attributes"]].sum(axis=1) == table["objects"].map(len)).all()
    people = {
        "id": table["image_id"][:4],
        "bb_gender": ["Male.", "Female", "Unsure", "Both"],
        "bb_skin": ["Dark", "Light", "", "Light"],
    }
    pd.DataFrame(people).to_csv(tmp_path / "images_val2014.csv")
    labelled = datasets.read_coco(folder, demographics=tmp_path / "images_val2014.csv")
    assert labelled["gender"].dropna().tolist() == ["male", "female"]
    assert labelled.attrs["missing"]["gender"] == {"mixed": 1, "unknown": 76}


def test_miap(tmp_path, monkeypatch):
    monkeypatch.setattr(scenes, "_BLOCK_BYTES", 256)
    expected = write_miap(tmp_path, 60)
    table = datasets.read_miap(tmp_path)
    assert table["objects"].tolist() == expected["objects"].tolist()
    assert table["gender"].astype(object).fillna("none").tolist() == expected["gender"].tolist()
    assert table.attrs["missing"]["gender"] == {"mixed": 1, "unknown": 1}
    (tmp_path / "validation-annotations-bbox.csv").unlink()
    with pytest.raises(GapDecompError, match="validation-annotations-bbox.csv.*Download"):
        datasets.read_miap(tmp_path)


def test_miap_with_real_open_images_rows(tmp_path):
    shutil.copy(shared("data/formats/class-descriptions-boxable.csv"), tmp_path)
    shutil.copy(
        shared("data/formats/oidv6-train-annotations-bbox.head.csv"),
        tmp_path / "oidv6-train-annotations-bbox.csv",
    )
    header = (
        shared("data/formats/open_images_extended_miap_boxes.HEADER_ONLY.csv").read_text().strip()
    )
    row = "000002b66c9c498e,/m/01g317,1,0,1,0,1,0,0,0,0,0,Predominantly Masculine,Middle"
    (tmp_path / "open_images_extended_miap_boxes_train.csv").write_text(f"{header}\n{row}\n")
    assert datasets.read_miap(tmp_path).loc[0, ["gender", "age", "Person"]].tolist() == [
        "male",
        "middle",
        1,
    ]


@pytest.mark.parametrize("name", [name for name in datasets.__all__ if name.startswith("read_")])
def test_a_missing_file_says_what_to_download_and_where(name, tmp_path):
    with pytest.raises(GapDecompError, match=f"Download .*https://.*{tmp_path.name}"):
        getattr(datasets, name)(tmp_path)


def test_a_label_that_the_data_set_lacks_is_not_silently_missing(tmp_path):
    (tmp_path / "fairface_label_val.csv").write_text(
        "file,age,gender,race\nval/1.jpg,3-9,Woman,Black\n"
    )
    with pytest.raises(GapDecompError, match="'gender' has 'Woman'"):
        datasets.read_fairface(tmp_path)


def test_miaps_classes_of_people_are_columns_but_not_attributes(tmp_path):
    write_miap(tmp_path, 30, OBJECTS + PEOPLE)
    table = datasets.read_miap(tmp_path)
    assert table.attrs["attributes"] == OBJECTS
    assert table[PEOPLE].any().all()


def test_miaps_rotation(tmp_path, monkeypatch):
    monkeypatch.setattr(scenes, "_BLOCK_BYTES", 256)
    ids = write_miap(tmp_path, 6)["id"]
    angles = dict(zip(ids, ["0.0", "90.0", "180", "270.0", "", "nan"], strict=True))
    write_rotations(tmp_path, {"f" * 16: "90.0", **dict(reversed(angles.items()))})
    found = datasets.read_miap(tmp_path)["rotation"]
    np.testing.assert_array_equal(found, [0, 90, 180, 270, np.nan, np.nan])
    for wrong, message in (({**angles, ids[0]: "45"}, "Rotation 45"), ({ids[0]: "0"}, "lacks 5")):
        write_rotations(tmp_path, wrong)
        with pytest.raises(GapDecompError, match=f"with-rotation.csv.*{message}"):
            datasets.read_miap(tmp_path)
    (tmp_path / "validation-images-with-rotation.csv").unlink()
    with pytest.warns(GapDecompWarning, match="with-rotation.csv.*Download"):
        assert "rotation" not in datasets.read_miap(tmp_path)


@pytest.mark.parametrize("subset", ["minival2014", "valminusminival2014"])
def test_subsets_beside_cocos_files_are_ignored(tmp_path, subset):
    ids = write_coco(tmp_path, ["A woman cooks.", "A man grills."])
    shutil.copy(tmp_path / "instances_val2014.json", tmp_path / f"instances_{subset}.json")
    assert datasets.read_coco(tmp_path)["id"].tolist() == ids
    assert datasets.read_coco(tmp_path / "instances_val2014.json")["id"].tolist() == ids


def test_a_reader_takes_its_main_file(tmp_path):
    (path := tmp_path / "mine.txt").write_text("1.jpg#0\tA woman climbs .\n")
    assert datasets.read_flickr(path)["gender"].tolist() == ["female"]
    with pytest.raises(GapDecompError, match="is a file"):
        datasets.read_utkface(path)
