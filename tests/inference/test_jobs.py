"""Real Dask workers on loopback, and interrupts."""

import asyncio
import os
import re
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress

import joblib
import numpy as np
import pandas as pd
import pytest
from helpers import table
from models import needs, save_images
from stores import DoomedEncoder, HashEncoder, assert_holds, contents, write_files, write_tar

import gapdecomp
from gapdecomp.embed import filling
from gapdecomp.inference.jobs import gather, root_seed, stream

pytestmark = [
    pytest.mark.xdist_group("dask"),
    pytest.mark.skipif(os.name != "posix", reason="sends POSIX signals"),
]
F = "y ~ d | g"


@contextmanager
def two_workers():
    distributed = needs("distributed")
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": "127.0.0.1:0",
    }
    with distributed.LocalCluster(**options) as workers, distributed.Client(workers) as client:
        yield client


@pytest.fixture(scope="module")
def client():
    with two_workers() as own:
        yield own


def executed(client):
    return client.run(lambda dask_worker: dask_worker.state.executed_count)


def wait_for(condition):
    deadline = time.monotonic() + 180  # only so that a failure cannot hang the suite
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


class Parcel:
    """Work that logs each process in which it is unpacked."""

    def __init__(self, log):
        self.log = log

    def __setstate__(self, state):
        vars(self).update(state)
        with self.log.open("a") as file:
            print(os.getpid(), file=file)

    def __call__(self, task):
        time.sleep(0.1)
        return os.getpid()


@pytest.mark.parametrize("n_jobs", [None, 1])
def test_the_data_reaches_each_worker_once_and_leaves_afterwards(client, tmp_path, n_jobs):
    done = threading.Event()

    def drop_spare_copies():  # as Dask does every two seconds
        while not done.wait(0.05):
            client.amm.run_once()

    def slowly():  # as on a busy machine, workers fall idle between tasks
        for task in range(12):
            time.sleep(0.4 * (task % 4 == 0))
            yield task

    thread = threading.Thread(target=drop_spare_copies, daemon=True)
    thread.start()
    with joblib.parallel_config(backend="dask"):
        work = Parcel(tmp_path / "log")
        pids = gather(work, slowly(), n_jobs, label="", progress=False, sizes=[1] * 12)
    done.set()
    thread.join()
    workers = sorted(client.run(os.getpid).values())
    assert set(pids) <= set(workers)
    unpacked = [int(pid) for pid in (tmp_path / "log").read_text().split()]
    assert sorted(pid for pid in unpacked if pid != os.getpid()) == workers
    held = client.run(lambda dask_worker: list(dask_worker.plugins))
    assert not [name for names in held.values() for name in names if "gapdecomp" in name]


def test_screening_and_training_comparisons(client):
    images, vectors = gapdecomp.datasets.simulate_cooking(3000, vectors=True)
    sets = gapdecomp.training_sets("cooking | gender", images[:2400], features="outdoors", size=40)

    def both():
        screened = gapdecomp.screen(
            images,
            classes=["cooking", "kitchen"],
            group="gender",
            outcomes="correct",
            covariates=["outdoors"],
        )
        return pd.concat(
            [
                screened.tidy(),
                gapdecomp.compare_training(sets, vectors, test=images[2400:], repeats=2).tidy(),
            ]
        )

    before = sum(executed(client).values())
    with joblib.parallel_config(backend="dask"):
        remote = both()
    assert sum(executed(client).values()) >= before + 4
    pd.testing.assert_frame_equal(remote, both(), check_exact=True)


def test_the_commands_take_a_scheduler(client, cli, tmp_path, monkeypatch):
    table().to_csv(tmp_path / "t.csv")
    command = ["mediate", "y ~ d", tmp_path / "t.csv", "--mediator=x", "--bootstrap=200"]
    remote = ["--scheduler", client.scheduler.address]
    before = sum(executed(client).values())
    assert cli(*command, *remote).out == cli(*command).out != ""
    assert sum(executed(client).values()) > before
    monkeypatch.setattr(gapdecomp.embed, "Encoder", HashEncoder)
    photos, out = write_files(tmp_path / "photos", range(30)), tmp_path / "store"
    assert "30 added" in cli("embed", photos, "--out", out, *remote).out
    assert {path.name[:6] for path in out.glob("parts/*")} == {"1-of-2", "2-of-2"}
    assert_holds(out, contents(photos))
    tars = write_tar(tmp_path / "tars" / "all.tar", contents(photos)).parent
    assert "30 added" in cli("embed", tars, "--out", tmp_path / "s", *remote).out
    assert_holds(tmp_path / "s", {key[:-4]: own for key, own in contents(photos).items()})
    refused = cli("embed", write_files(photos, [7], "b"), "--out", out, *remote)
    assert (refused.status, "'07.bmp', made from different" in refused.err) == (2, True)


def test_a_worker_killed_midway_changes_no_draw(client, tmp_path):
    (flag := tmp_path / "flag").touch()
    seed, before = root_seed(0), set(client.nthreads())

    def draw(task):
        if task == 7:
            with suppress(FileNotFoundError):
                flag.unlink()
                os.kill(os.getpid(), signal.SIGKILL)
        return stream(seed, task).random()

    with joblib.parallel_config(backend="dask"):
        remote = gather(draw, range(20), None, label="", progress=False)
    assert before - set(client.nthreads())
    assert remote == [stream(seed, task).random() for task in range(20)]


def test_embedding_outlives_its_only_worker_started_as_the_manual_says(cli, tmp_path, monkeypatch):
    distributed = needs("distributed")
    photos, out = write_files(tmp_path / "photos", range(12)), tmp_path / "store"
    serial = HashEncoder().images(photos)
    (photos / "life").touch()
    monkeypatch.setattr(gapdecomp.embed, "Encoder", DoomedEncoder)
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with distributed.LocalCluster(n_workers=0, **local) as cluster, cluster.get_client() as own:
        recipe = filling.DASK_WORKER.replace("ADDRESS", cluster.scheduler_address).split()
        command = [
            sys.executable,
            "-m",
            *recipe,
            "--host=127.0.0.1",
            "--dashboard-address=127.0.0.1:0",
        ]
        environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
        with subprocess.Popen(command, env=environment, cwd=tmp_path) as nanny:
            try:
                own.wait_for_workers(1, timeout=180)
                (first,) = own.run(os.getpid).values()
                limits = own.run(lambda dask_worker: dask_worker.memory_manager.memory_limit)
                run = cli("embed", photos, "--out", out, "--scheduler", cluster.scheduler_address)
                assert first not in own.run(os.getpid).values()
            finally:
                nanny.terminate()
    assert list(limits.values()) == [None]
    assert "10 added, 2 already there" in run.out
    np.testing.assert_array_equal(gapdecomp.embed.load(out).align(serial.ids), serial.vectors)


class Poison:
    """Work that ends the first worker to unpack it."""

    def __init__(self, flag):
        self.flag = flag

    def __setstate__(self, state):
        vars(self).update(state)
        with suppress(FileNotFoundError):
            self.flag.unlink()
            os._exit(1)

    def __call__(self, task):
        return task + 1


def test_a_worker_that_dies_on_receiving_the_data_costs_nothing(tmp_path, monkeypatch):
    """On a new cluster, as a busy machine may not restart the worker that another test killed."""
    scheduler = needs("distributed").Scheduler
    remove = scheduler.remove_worker

    async def remove_late(*args, **options):  # as a busy scheduler does
        await asyncio.sleep(0.5)
        return await remove(*args, **options)

    monkeypatch.setattr(scheduler, "remove_worker", remove_late)
    (flag := tmp_path / "flag").touch()
    with two_workers(), joblib.parallel_config(backend="dask"):
        assert gather(Poison(flag), range(4), None, label="", progress=False) == [1, 2, 3, 4]
    assert not flag.exists()


def interrupt(arguments, started, setup=""):
    """Run the program in a session of its own, and press Ctrl-C once stderr shows progress."""
    psutil = needs("psutil")
    program = f"{setup}import gapdecomp.cli, gapdecomp._progress as p; p.LOG_SECONDS = 0.1\n"
    command = [
        sys.executable,
        "-c",
        program + "gapdecomp.cli.main()",
        *map(str, arguments),
        "--progress",
    ]
    with subprocess.Popen(
        command,
        stderr=subprocess.PIPE,
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        start_new_session=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        seen = b""
        while not re.search(started, seen):
            seen += (more := process.stderr.read1())
            assert more, seen
        children = psutil.Process(process.pid).children(recursive=True)
        os.killpg(process.pid, signal.SIGINT)
        rest = process.communicate(timeout=120)[1]
    assert (process.returncode, rest.strip().splitlines()[-1]) == (130, b"Interrupted.")
    # joblib's worker prints its own if the signal finds it between tasks.
    assert rest.count(b"Traceback") <= rest.count(b"Process LokyProcess")
    wait_for(
        lambda: not any(child.is_running() and child.status() != "zombie" for child in children)
    )
    return children


def test_ctrl_c_leaves_no_worker_and_no_file(tmp_path):
    table().to_csv(tmp_path / "t.csv")
    flags = ["--covariates=x", "--bootstrap=1000000", "--jobs=2", "--report", tmp_path / "r.html"]
    assert len(interrupt(["decompose", F, tmp_path / "t.csv", *flags], rb" [1-9]\d+/")) >= 2
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


SLOW_MODEL = """
import time, stores
stores.PixelEncoder.after_batch = lambda _: time.sleep(0.2)
stores.embed.Encoder = stores.PixelEncoder
"""


def test_ctrl_c_keeps_what_was_embedded(tmp_path):
    folder, out = save_images(tmp_path / "images", 100), tmp_path / "store"
    interrupt(["embed", folder, "--out", out, "--batch-size=1"], rb" [1-9]\d*/", SLOW_MODEL)
    assert 0 < len(gapdecomp.embed.load(out)) < 100
    assert not list(out.rglob("*.partial"))


@pytest.mark.parametrize(("shown", "seconds", "lines"), [(None, 0, 0), (None, 95, 4), (True, 0, 2)])
def test_a_log_gets_whole_lines_now_and_then(shown, seconds, lines, capsys, monkeypatch):
    clock = [1000.0]
    monkeypatch.setattr("tqdm.std.time", lambda: clock[0])

    def work(_):
        clock[0] += seconds / 95

    gather(work, range(95), None, label="bootstrap", progress=shown)
    log = capsys.readouterr().err
    assert re.fullmatch(r"(bootstrap: +\d+% \d+/95 \[.*\]\n)*", log) and "\r" not in log
    assert log.count("\n") == lines
    gather(work, range(95), None, label="bootstrap", progress=False)
    assert capsys.readouterr().err == ""
