"""Repair, refresh and the move to format 2, cut short at every step and run side by side."""

import errno
import os
import shutil
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from stores import HashEncoder, assert_holds, contents, true_vector, write_files, write_format_1

from gapdecomp import embed
from gapdecomp.embed import store
from gapdecomp.errors import StoreError

pytestmark = pytest.mark.usefixtures("small_parts")


def prepared(tmp_path, version, count=8, changed=(1, 6)):
    """A store that also has an id with no file, its folder after some edits, and what it held."""
    photos, out = write_files(tmp_path / "photos", range(count)), tmp_path / "store"
    (photos / "gone.bmp").write_text("gone")
    old = contents(photos)
    if version == 1:
        write_format_1(out, old)
    else:
        HashEncoder().images(photos, out=out)
    (photos / "gone.bmp").unlink()
    return write_files(photos, [*changed, count], "b"), out, old


def states_during(action, out, monkeypatch):
    """A copy of the store in each state that a kill between renames or removals can leave."""
    copies, seen = [], [set()]

    def copying_first(call):
        def step(*arguments, **options):
            files = {path for path in out.rglob("*") if path.suffix != ".partial"}
            files.add((out / "parts.txt").exists() and (out / "parts.txt").read_text())
            if files != seen[-1]:
                seen.append(files)
                copies.append(shutil.copytree(out, out.with_name(f"killed{len(copies)}")))
            return call(*arguments, **options)

        return step

    with monkeypatch.context() as patch:
        for name in ("replace", "unlink"):
            patch.setattr(os, name, copying_first(getattr(os, name)))
        action()
    return copies


def assert_old_or_new(stored, old, new, needed):
    assert set(needed) <= set(stored.ids)
    for key, vector in zip(stored.ids, stored.vectors, strict=True):
        allowed = [true_vector(items[key]) for items in (old, new) if key in items]
        assert any(np.allclose(vector, one, atol=1e-6) for one in allowed), key


@pytest.mark.parametrize("version", [1, 2])
def test_a_refresh_killed_at_any_step_loses_nothing_and_resumes(tmp_path, monkeypatch, version):
    photos, out, old = prepared(tmp_path, version)
    new = old | contents(photos)
    kept = old if version == 1 else [key for key in old if old[key] == new[key]]
    states = states_during(
        lambda: HashEncoder().images(photos, out=out, refresh=True), out, monkeypatch
    )
    assert len(states) > 10
    for state in states:
        assert_old_or_new(embed.load(state), old, new, kept)
        HashEncoder().images(photos, out=state, refresh=True)
        assert_holds(state, new)
        assert embed.load(state).info["format_version"] == 2
        assert len(os.listdir(state / "parts")) == 2 * len(
            (state / "parts.txt").read_text().split()
        )
        assert not (state / "damaged").exists()


def test_a_repair_killed_at_any_step_resumes(tmp_path, monkeypatch):
    photos, out = write_files(tmp_path / "photos", range(8)), tmp_path / "store"
    HashEncoder().images(photos, out=out)
    path = min(out.glob("parts/*.npy"))
    path.write_bytes(path.read_bytes()[:-4] + bytes(4))
    refused = 0
    states = states_during(lambda: HashEncoder().images(photos, out=out), out, monkeypatch)
    for state in states:
        try:
            assert_old_or_new(embed.load(state), {}, contents(photos), [])
        except StoreError as error:
            assert "is damaged" in str(error)
            refused += 1
        HashEncoder().images(photos, out=state)
        assert_holds(state, contents(photos))
    assert 0 < refused < len(states)


@pytest.mark.parametrize("version", [1, 2])
def test_shards_refresh_side_by_side_while_the_store_is_read(tmp_path, version):
    photos, out, old = prepared(tmp_path, version, 40, range(0, 40, 3))
    new = old | contents(photos)
    kept = [key for key in old if old[key] == new[key]]
    with ThreadPoolExecutor(3) as pool:
        runs = [
            pool.submit(HashEncoder().images, photos, out=out, shard=(i, 3), refresh=True)
            for i in (1, 2, 3)
        ]
        while not all(run.done() for run in runs):
            assert_old_or_new(embed.load(out), old, new, kept)
    for run in runs:
        assert_old_or_new(run.result(), {}, new, [])
    assert_holds(out, new)
    assert not (out / "damaged").exists()


def test_shards_repair_side_by_side(tmp_path):
    photos, out = write_files(tmp_path / "photos", range(24)), tmp_path / "store"
    HashEncoder().images(photos, out=out)
    for path in sorted(out.glob("parts/*.npy"))[::2]:
        path.write_bytes(b"")
    with ThreadPoolExecutor(3) as pool:
        list(pool.map(lambda i: HashEncoder().images(photos, out=out, shard=(i, 3)), (1, 2, 3)))
    assert_holds(out, contents(photos))


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("step", ["__init__", "vectors"])
def test_parts_that_are_replaced_under_a_reader_are_not_missed(
    tmp_path, monkeypatch, version, step
):
    photos, out, old = prepared(tmp_path, version)
    real = getattr(store.StoredPart, step)

    def overtaken(*arguments):
        monkeypatch.setattr(store.StoredPart, step, real)
        HashEncoder().images(photos, out=out, refresh=True)
        return real(*arguments)

    monkeypatch.setattr(store.StoredPart, step, overtaken)
    assert_old_or_new(embed.load(out), {}, old | contents(photos), old)
    assert not (out / "damaged").exists()


def test_a_part_that_cannot_be_reached_is_not_taken_for_damage(tmp_path, monkeypatch):
    photos, out, _ = prepared(tmp_path, 2)
    read = type(out).read_bytes

    def denied(path):
        if path.suffix == ".npy":
            raise PermissionError(13, "Permission denied")
        return read(path)

    monkeypatch.setattr(type(out), "read_bytes", denied)
    with pytest.raises(StoreError, match="Cannot read .*Permission denied"):
        HashEncoder().images(photos, out=out, refresh=True)
    assert not (out / "damaged").exists()


def test_an_interrupt_saves_every_finished_batch(tmp_path, monkeypatch):
    monkeypatch.setattr(store, "PART_ROWS", 100)
    encoder = HashEncoder()

    def interrupt():
        if len(encoder.seen) > 4:
            raise KeyboardInterrupt

    encoder.after_batch = interrupt
    with pytest.raises(KeyboardInterrupt):
        encoder.images(write_files(tmp_path / "photos", range(8)), out=tmp_path / "store")
    assert len(embed.load(tmp_path / "store")) == 4


KILLED = """
import sys, stores
stores.embed.store.PART_ROWS = 1
encoder = stores.HashEncoder()
encoder.after_batch = lambda: len(encoder.seen) < 50 or input()
encoder.images(sys.argv[1], out=sys.argv[2])
"""


def test_a_killed_process_frees_its_shard_and_leaves_what_it_saved(tmp_path):
    photos, out = write_files(tmp_path / "photos", range(60)), tmp_path / "store"
    command = [sys.executable, "-c", KILLED, photos, out]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    with subprocess.Popen(command, env=environment, stdin=subprocess.PIPE) as process:
        try:
            while not any(out.glob("parts/*.parquet")):
                assert process.poll() is None
                time.sleep(0.005)
            with pytest.raises(StoreError, match="Another process is writing"):
                HashEncoder().images(photos, out=out)
        finally:
            process.kill()
    saved, encoder = len(embed.load(out)), HashEncoder()
    encoder.images(photos, out=out)
    assert 0 < saved == 60 - len(encoder.seen) < 60
    assert_holds(out, contents(photos))


@pytest.mark.parametrize("failing_write", range(1, 8))
def test_a_full_disk_loses_nothing(tmp_path, monkeypatch, failing_write):
    photos, out = write_files(tmp_path / "photos", range(8)), tmp_path / "store"
    calls = []

    def fsync(_):
        calls.append(1)
        if len(calls) >= failing_write:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch, pytest.raises(StoreError, match="No space left"):
        patch.setattr(os, "fsync", fsync)
        HashEncoder().images(photos, out=out)
    HashEncoder().images(photos, out=out)
    assert_holds(out, contents(photos))
    assert len(os.listdir(out / "parts")) == 4
