"""A store gives each id the vector of its own content, or says that it cannot."""

import hashlib
import json
import os
import shutil
import stat
import time
import warnings
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from helpers import STORE_V1
from hypothesis import given, settings
from hypothesis import strategies as st
from stores import HashEncoder, assert_holds, contents, write_files, write_format_1

from gapdecomp import GapDecompError, embed
from gapdecomp.embed import images, manifest, stamps, store
from gapdecomp.errors import StoreError

pytestmark = pytest.mark.usefixtures("small_parts")
STORE_V2 = STORE_V1.with_name("store_v2")


@pytest.fixture
def photos(tmp_path):
    return write_files(tmp_path / "photos", range(8))


@pytest.fixture
def out(tmp_path, photos):
    HashEncoder().images(photos, out=tmp_path / "store")
    return tmp_path / "store"


@pytest.fixture
def opened(monkeypatch):
    """The files that are read for their stamps. They count as settled as soon as they exist."""
    paths, read = [], images.read
    monkeypatch.setattr(stamps, "SETTLED_SECONDS", 0)
    monkeypatch.setattr(images, "read", lambda path: paths.append(path) or read(path))
    return paths


def run(source, out, **options):
    """The ids that were embedded, and the warnings."""
    encoder = HashEncoder()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        encoder.images(source, out=out, **options)
    return [key for key, _ in encoder.seen], " ".join(str(w.message) for w in caught)


def snapshot(store):
    return {path: path.read_bytes() for path in store.rglob("*.*") if path.suffix != ".lock"}


def overwrite_keeping_times(path, text):
    before = path.stat()
    while path.stat().st_ctime_ns == before.st_ctime_ns:  # until the file system's clock has ticked
        path.write_text(text)
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


def test_a_version_2_store_opens_whole_and_grows(tmp_path):
    stored = embed.load(STORE_V2)
    assert list(stored.ids) == ["a.jpg", "b/c.png", "é.webp"]
    np.testing.assert_allclose(stored.vectors, [[0.6, 0.8, 0, 0], [0, 1, 0, 0], [0, 0, 0, 1]])
    np.testing.assert_array_equal(stored.norms, [5, 2, 3])
    assert (stored.info["format_version"], stored.info["architecture"]) == (2, "plain")
    assert stored.info["skipped"] == {"broken.jpg": "cannot identify image file"}
    copy = shutil.copytree(STORE_V2, tmp_path / "store")
    folder = write_files(tmp_path / "photos", [0])
    (folder / "a.jpg").write_text("a.jpg")
    assert run(folder, copy) == (["00.bmp"], "")
    np.testing.assert_array_equal(embed.load(copy).align(stored.ids), stored.vectors)


def test_the_checksums_are_those_that_the_manual_describes(out, photos):
    for table in out.glob("parts/*.parquet"):
        assert table.stem == "1-of-1-" + hashlib.sha256(table.read_bytes()).hexdigest()
        seal = json.loads(pq.read_schema(table).metadata[b"gapdecomp"])
        assert seal["vectors"] == hashlib.sha256(table.with_suffix(".npy").read_bytes()).hexdigest()
        for row in pd.read_parquet(table).itertuples():
            assert row.content == hashlib.sha256((photos / row.id).read_bytes()).hexdigest()


@pytest.mark.parametrize("how", ["second folder", "swapped folder", "edited in place"])
def test_same_names_sizes_and_times_do_not_pass_for_the_same_images(opened, photos, out, how):
    other = write_files(photos.with_name("other"), range(8), "b")
    for path in other.iterdir():
        shutil.copystat(photos / path.name, path)
    if how == "swapped folder":
        photos.rename(photos.with_name("old"))
        other = other.rename(photos)
    elif how == "edited in place":
        overwrite_keeping_times(photos / "03.bmp", "b 03")
        other = photos
    before = snapshot(out)
    with pytest.raises(StoreError, match="different files.*--refresh .refresh=True"):
        run(other, out)
    assert snapshot(out) == before
    seen, said = run(other, out, refresh=True)
    assert (len(seen), said) == (1 if how == "edited in place" else 8, "")
    assert_holds(out, contents(other))
    assert sum(len(pd.read_parquet(table)) for table in out.glob("parts/*.parquet")) == 8


@pytest.mark.skipif(os.name != "posix", reason="elsewhere every file is read")
def test_a_rerun_reads_no_file_and_a_copy_is_read_once(opened, photos, out):
    copy = shutil.copytree(photos, photos.with_name("copy"))
    if any(path.stat().st_ctime_ns % 10**7 == 0 for path in copy.iterdir()):
        pytest.skip("this file system keeps no change time")
    run(photos, out)
    for folder, options, count in [
        (photos, {}, 0),
        (photos, {"shard": (1, 3)}, 0),
        (photos, {"refresh": True}, 8),
        (copy, {}, 8),
        (copy, {}, 0),
    ]:
        opened.clear()
        assert run(folder, out, **options) == ([], "")
        assert len(opened) == count
    (out / "checked" / "1-of-1").write_bytes(b"nonsense" * 20)
    assert run(copy, out) == ([], "")
    assert len(opened) == 8


@pytest.mark.parametrize("fault", ["no change time", "written this instant"])
def test_times_that_could_hide_an_edit_are_not_trusted(tmp_path, photos, monkeypatch, fault):
    changed = 10**18 if fault == "no change time" else time.time_ns() | 1
    monkeypatch.setattr(stamps, "SETTLED_SECONDS", 600)
    times = {"st_mtime_ns": changed, "st_ctime_ns": changed, "st_ctime": changed / 1e9}
    frozen = SimpleNamespace(st_size=4, st_ino=1, st_mode=stat.S_IFREG, **times)
    system = SimpleNamespace(**vars(os) | {"stat": lambda _: frozen, "name": "posix"})
    for module in (stamps, images):
        monkeypatch.setattr(module, "os", system)
    run(photos, tmp_path / "store")
    write_files(photos, [2], "b")
    with pytest.raises(StoreError, match="'02.bmp', made from different"):
        run(photos, tmp_path / "store")


def test_a_file_that_changes_after_it_is_read_keeps_the_stamp_of_its_vector(
    opened, tmp_path, photos
):
    encoder, before = HashEncoder(), contents(photos)
    encoder.after_batch = lambda: overwrite_keeping_times(photos / "00.bmp", "b 00")
    encoder.images(photos, out=tmp_path / "store")
    assert_holds(tmp_path / "store", before)
    with pytest.raises(StoreError, match="'00.bmp', made from different"):
        run(photos, tmp_path / "store")


def test_refresh_keeps_no_vector_for_an_image_that_became_unreadable(photos, out):
    (photos / "01.bmp").write_text("")
    assert "Skipped 1" in run(photos, out, refresh=True)[1]
    assert "01.bmp" not in embed.load(out).ids
    assert list(embed.load(out).info["skipped"]) == ["01.bmp"]


def test_a_vector_whose_file_is_gone_is_kept_and_called_unchecked(photos, out):
    before = contents(photos)
    assert "kept unchecked" in run({"01.bmp": photos / "typo.bmp"}, out, refresh=True)[1]
    assert_holds(out, before)


def test_texts_with_one_crc_are_told_apart(tmp_path):
    out = tmp_path / "store"
    HashEncoder().texts(["plumless", "a cat"], out=out)
    with pytest.raises(StoreError, match="'0', made from different.*--refresh"):
        HashEncoder().texts(["buckeroo", "a cat"], out=out)
    HashEncoder().texts(["buckeroo", "a cat"], out=out, refresh=True)
    assert_holds(out, {"0": b"buckeroo", "1": b"a cat"})
    with pytest.raises(GapDecompError, match="needs out="):
        HashEncoder().texts(["a cat"], refresh=True)


def test_no_changed_byte_of_a_part_goes_unnoticed(out):
    files = sorted(out.glob("parts/*"))

    @given(st.sampled_from(files), st.floats(0, 1, exclude_max=True), st.integers(1, 255))
    def check(path, where, bits):
        whole = path.read_bytes()
        changed = bytearray(whole)
        changed[int(where * len(whole))] ^= bits
        path.write_bytes(changed)
        with pytest.raises(StoreError, match=f"{path.stem} is damaged.*Run the embedding again"):
            embed.load(out)
        path.write_bytes(whole)

    check()


DAMAGE = {
    "overwritten": lambda path: path.write_bytes(path.read_bytes()[:-8] + b"\x00\x00\x00\x40" * 2),
    "truncated": lambda path: path.write_bytes(path.read_bytes()[:-4]),
    "emptied": lambda path: path.write_bytes(b""),
    "missing": lambda path: path.unlink(),
}


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("suffix", [".npy", ".parquet"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_rerun_repairs_a_part_and_says_so(tmp_path, photos, out, version, suffix, damage):
    if version == 1:
        out = write_format_1(tmp_path / "old", contents(photos))
    path = min(out.glob(f"parts/*{suffix}"))
    DAMAGE[damage](path)
    remains = {p.name: p.read_bytes() for p in out.glob(f"parts/{path.stem}.*")}
    if (version, suffix, damage) == (1, ".parquet", "missing"):  # as a kill left it in release 0.1
        assert len(embed.load(out)) == 4
    else:
        with pytest.raises(StoreError, match="is damaged"):
            embed.load(out)
    seen, said = run(photos, out)
    assert len(seen) == 4
    assert f"Repaired {out}" in said
    assert_holds(out, contents(photos))
    assert contents(out / "damaged") == remains
    assert "Repaired" not in run(photos, out)[1]


@pytest.mark.parametrize("made", ["now", "before the list", "in format 1"])
def test_a_part_that_lost_both_files_is_named_and_repaired(tmp_path, photos, out, made):
    if made == "in format 1":
        out = write_format_1(tmp_path / "old", contents(photos))
    if made != "now":
        (out / "parts.txt").unlink(missing_ok=True)
        assert run(photos, out)[0] == []
    name = min(out.glob("parts/*.npy")).stem
    for path in out.glob(f"parts/{name}.*"):
        path.unlink()
    with pytest.raises(StoreError, match=f"{name} is damaged.*missing"):
        embed.load(out)
    seen, said = run(photos, out)
    assert (len(seen), f"Repaired {out}" in said) == (4, True)
    assert_holds(out, contents(photos))


def test_a_store_without_a_list_tells_a_lost_table_from_a_pending_one(photos, out):
    (out / "parts.txt").unlink()
    table = min(out.glob("parts/*.parquet"))
    pending = table.rename(table.with_name("elsewhere"))
    with pytest.raises(StoreError, match="is damaged"):
        embed.load(out)
    pending.rename(table.with_name(f".{table.stem}.pending"))
    assert len(embed.load(out)) == 4
    assert run(photos, out)[1] == ""
    assert_holds(out, contents(photos))
    assert len(os.listdir(out / "parts")) == 4


def test_swapped_vectors_and_another_stores_parts_are_noticed(tmp_path, photos, out):
    HashEncoder(architecture="quick").images(write_files(tmp_path / "p", [9]), out=tmp_path / "s")
    shutil.copytree(tmp_path / "s" / "parts", out / "parts", dirs_exist_ok=True)
    with pytest.raises(StoreError, match="another store: the two differ in architecture"):
        embed.load(out)
    run(photos, out)
    first, second = out.glob("parts/*.npy")
    content = first.read_bytes()
    first.write_bytes(second.read_bytes())
    second.write_bytes(content)
    with pytest.raises(StoreError, match="vectors do not match their checksum"):
        embed.load(out)


def test_a_repair_lists_the_lost_ids_that_it_was_not_given(photos, out):
    for path in out.glob("parts/*.npy"):
        path.unlink()
    (out / "skipped" / "3-of-4.json").write_text("[1")
    seen, said = run(photos, out, shard=(1, 3))
    assert "Repaired" in said
    assert sorted([*seen, *embed.load(out).info["skipped"]]) == list(contents(photos))
    assert len(run(photos, out)[0]) == 8 - len(seen)
    assert_holds(out, contents(photos))
    assert embed.load(out).info["skipped"] == {}


def test_a_run_that_repairs_and_is_then_refused_still_tells_of_the_repair(photos, out):
    min(out.glob("parts/*.npy")).unlink()
    with pytest.raises(StoreError, match="made from different files.*Repaired"):
        run(write_files(photos, range(8), "b"), out)


def test_two_items_under_one_id_are_refused_until_one_is_chosen(tmp_path, photos, out):
    HashEncoder().images(write_files(tmp_path / "p", [1, 9], "b"), out=tmp_path / "s")
    shutil.copytree(tmp_path / "s" / "parts", out / "parts", dirs_exist_ok=True)
    with pytest.raises(StoreError, match="different items under the ids '01.bmp'.*--refresh"):
        embed.load(out)
    assert run(photos, out, refresh=True) == ([], "")
    assert_holds(out, contents(photos) | {"09.bmp": b"b 09"})


UNSOUND = [
    {"dimension": "4"},
    {"format_version": True},
    {"logit_scale": "100,0"},
    {"logit_scale": float("inf")},
    {"logit_bias": float("nan")},
]


@pytest.mark.parametrize(
    "edit",
    [
        {"precision": "float16"},
        {"logit_scale": 10},
        {"format_version": 1},
        {"checksum": None},
        {"model": ""},
        {"format_version": 3, "dimension": None},
        *({"format_version": 1, "checksum": None} | edit for edit in UNSOUND),
    ],
)
def test_an_edited_manifest_is_refused(photos, out, edit):
    message = "Upgrade gapdecomp" if edit.get("format_version") == 3 else "edited or damaged"
    path = out / "manifest.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | edit))
    before = snapshot(out)
    for use in (lambda: embed.load(out), lambda: run(photos, out)):
        with pytest.raises(StoreError, match=message):
            use()
    assert snapshot(out) == before


def test_a_manifest_may_be_saved_again_with_another_model_path(photos, out):
    path = out / "manifest.json"
    fields = json.loads(path.read_text()) | {"model": "moved", "logit_scale": 100, "note": "mine"}
    fields |= {"format_version": 2.0, "dimension": 4.0}
    path.write_text(json.dumps(fields, sort_keys=True, indent=8), "utf-16", newline="\r\n")
    assert embed.load(out).model == "moved"
    assert run(photos, out) == ([], "")
    path.write_text(json.dumps(fields)[:-1] + ', "logit_scale": 1}')
    with pytest.raises(StoreError, match="edited or damaged"):
        embed.load(out)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"weights": "1" * 32}, "differs in its weights"),
        ({"architecture": "quick"}, "same weights in another architecture"),
        (
            {"precision": "float16"},
            "precision: float16, not float32. Leave the precision at auto",
        ),
        ({"preprocessing": {"size": 224, "reduced_jpeg": True}}, "--reduced-jpeg"),
        ({"preprocessing": {"size": 224, "pooling": "mean"}}, "pooling: mean.*new store"),
        ({"preprocessing": {"size": 336}}, "size: 336, not 224"),
    ],
)
def test_a_refusal_says_what_differs_even_with_refresh(photos, out, other, message):
    with pytest.raises(StoreError, match=message):
        HashEncoder(**other).images(photos, out=out, refresh=True)
    assert_holds(out, contents(photos))


def test_reduced_jpeg_is_asked_for_by_a_store_of_images_and_not_of_texts(tmp_path, photos):
    reduced = HashEncoder(preprocessing={"size": 224, "reduced_jpeg": True})
    reduced.images(photos, out=tmp_path / "images")
    with pytest.raises(StoreError, match="--reduced-jpeg"):
        run(photos, tmp_path / "images")
    reduced.texts(["a"], out=tmp_path / "texts")
    assert len(HashEncoder().texts(["a", "b"], out=tmp_path / "texts")) == 2


def test_format_1_grows_in_its_own_format_and_says_what_it_cannot_check(tmp_path, photos):
    out = write_format_1(tmp_path / "old", contents(photos))
    before = snapshot(out)
    seen, said = run(write_files(photos, [8, 9]), out)
    assert seen == ["08.bmp", "09.bmp"]
    assert "8 of the vectors" in said and "--refresh" in said
    assert before.items() <= snapshot(out).items()
    assert_holds(out, contents(photos))
    for table in out.glob("parts/*.parquet"):  # all that release 0.1 asks of a part
        rows = pd.read_parquet(table, columns=["id", "norm", "stamp"])
        assert (set(rows["stamp"]), len(rows)) == ({4}, len(np.load(table.with_suffix(".npy"))))
    with pytest.raises(StoreError, match="another architecture"):
        HashEncoder(architecture="quick").images(photos, out=out)
    (photos / "00.bmp").write_text("longer")
    with pytest.raises(StoreError, match="'00.bmp', '09.bmp', made from different"):
        run(write_files(photos, [9], "b"), out)


def test_format_1_tells_architectures_apart_by_a_checkpoints_name(tmp_path, photos):
    file = tmp_path / "w.pt"
    out = write_format_1(tmp_path / "old", contents(photos), model=f"ViT-B-32:{file}")
    with pytest.raises(StoreError, match="another architecture"):
        HashEncoder(f"ViT-B-32-quickgelu:{file}").images(photos, out=out)
    assert len(HashEncoder(f"ViT-B-32:{file}.moved").images(photos, out=out)) == 8


def test_refresh_moves_format_1_to_format_2_and_loses_nothing(tmp_path, photos):
    items = contents(photos) | {"gone.bmp": b"its file no longer exists"}
    out = write_format_1(tmp_path / "old", items)
    seen, said = run(write_files(photos, [5], "b"), out, refresh=True)
    assert (len(seen), said) == (8, "")
    assert_holds(out, items | contents(photos))
    info = embed.load(out).info
    assert (info["format_version"], info["architecture"], info["logit_scale"]) == (2, "plain", 100)
    assert sum(len(pd.read_parquet(table)) for table in out.glob("parts/*.parquet")) == 9
    assert run(photos, out, refresh=True) == run(photos, out) == ([], "")


def test_the_released_fixture_grows_and_moves_to_format_2(tmp_path, monkeypatch):
    monkeypatch.setattr("stores.WIDTH", 2)
    out, old = shutil.copytree(STORE_V1, tmp_path / "store"), embed.load(STORE_V1)
    for number, refresh in enumerate([False, True]):
        run(write_files(tmp_path / "photos", [number]), out, refresh=refresh)
        new = embed.load(out)
        assert (len(new), new.info["format_version"]) == (4 + number, 1 + number)
        np.testing.assert_array_equal(new.align(old.ids), old.vectors)
        np.testing.assert_array_equal(new.select(old.ids).norms, old.norms)
        assert (new.model, new.info["skipped"]) == (old.model, old.info["skipped"])


def test_any_history_of_edits_and_runs_agrees_with_a_dictionary(tmp_path_factory):
    edits = st.dictionaries(st.integers(0, 6), st.sampled_from("ab"), min_size=1)

    @settings(max_examples=10)
    @given(st.lists(st.tuples(edits, st.booleans()), min_size=2, max_size=4))
    def check(history):
        root = tmp_path_factory.mktemp("history")
        held = {}
        for versions, refresh in history:
            for number, version in versions.items():
                write_files(root / "photos", [number], version)
            now = contents(root / "photos")
            if not refresh and any(now[key] != held[key] for key in held):
                with pytest.raises(StoreError, match="--refresh"):
                    run(root / "photos", root / "store")
            else:
                seen, _ = run(root / "photos", root / "store", refresh=refresh)
                assert seen == [key for key in now if held.get(key) != now[key]]
                held = now
            assert_holds(root / "store", held)

    check()


def test_loading_says_that_a_lost_manifest_must_be_restored(tmp_path):
    folder = shutil.copytree(STORE_V1, tmp_path / "store")
    (folder / "manifest.json").unlink()
    with pytest.raises(StoreError, match="manifest.json is lost.*Restore it"):
        embed.load(folder)
    with pytest.raises(StoreError, match="manifest.json is lost"):
        run(write_files(tmp_path / "photos", [0]), folder)


def test_batches_of_any_size_keep_their_rows_across_parts(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "PART_ROWS", 5)
    vectors = np.random.default_rng(0).normal(size=(40, 3)).astype(np.float32)
    description = {"model": "m"} | dict.fromkeys(manifest.MUST_MATCH, "same")
    with store.Writer(tmp_path, description, (1, 1)) as writer:
        for rows in np.split(np.arange(40), [1, 3, 7, 8, 25, 27, 29, 31, 38]):
            writer.add({f"{i:02d}": stamps.Stamp(i, "") for i in rows}, vectors[rows], rows + 0.5)
    found = embed.load(tmp_path)
    assert len(list(tmp_path.glob("parts/*.npy"))) > 3
    np.testing.assert_array_equal(found.vectors, vectors)
    np.testing.assert_array_equal(found.norms, np.arange(40) + 0.5)
