"""`shardfm server` processes, and what jobs leave behind."""

import gc
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import psutil
import pytest
from support import assert_same_model, click_lines, eventually, flags, started

from shardfm.core.errors import ShardfmError
from shardfm.driver import cli

pytestmark = pytest.mark.slow


@contextmanager
def server_process(root):
    with started("server", "--host", "127.0.0.1", "--root", root) as process:
        line = process.stdout.readline()
        assert line.startswith("listening on 127.0.0.1:")
        yield process, line.split()[-1]


def test_two_jobs_share_servers_given_by_address(work, clicks):
    expected = [work.train(clicks, epochs=3, seed=seed) for seed in (0, 1)]
    with (
        server_process(work.folder) as (process, first),
        server_process(work.folder) as (_, second),
    ):

        def train(seed):
            return work.train(clicks, epochs=3, seed=seed, addresses=f"{first},{second}")

        with ThreadPoolExecutor(2) as threads:
            for ours, theirs in zip(expected, threads.map(train, (0, 1)), strict=True):
                assert_same_model(ours, theirs)
        process.terminate()
        assert "Traceback" not in process.communicate(timeout=60)[1]


def test_a_server_that_dies_is_named_and_the_job_fails(work, clicks):
    endless = flags(train=clicks, save="model", epochs=10**6, ratio=0, workers=2, silence_ms=2000)
    work.train(clicks)  # Compiles the kernels, which could starve the heartbeats.
    with (
        server_process(work.folder) as (server, address),
        started("train", *endless, *flags(addresses=address, attempts=2)) as driver,
    ):
        assert driver.stdout.readline().startswith("epoch=1")
        server.kill()
        said = driver.communicate(timeout=60)[1]
    assert driver.returncode == 1
    assert address in said.splitlines()[-1]
    assert "Traceback" not in said
    assert "attempt 2 of 2" in said.splitlines()[-1]
    assert not list(work.folder.glob("model/*/manifest.json"))


def test_listening_beyond_loopback_needs_a_token(monkeypatch):
    monkeypatch.delenv("SHARDFM_TOKEN")
    monkeypatch.setattr("shardfm.ps.server.serving", lambda *_: pytest.fail("it would listen"))
    with pytest.raises(ShardfmError, match="SHARDFM_TOKEN"):
        cli.run(["server", "--host", "0.0.0.0"])


def test_a_port_in_use_is_an_error(servers):
    address = servers(1)
    with started("server", "--host", "127.0.0.1", "--port", address.split(":")[1]) as second:
        said = second.communicate(timeout=60)[1]
    assert second.returncode == 1
    assert f"cannot listen on {address}" in said


def held():
    gc.collect()
    process = psutil.Process()
    return {
        *threading.enumerate(),
        *process.children(recursive=True),
        *(connection.laddr for connection in process.net_connections()),
        *(file.path for file in process.open_files()),
    }


@pytest.mark.parametrize("remote", [False, True])
def test_twenty_fits_leak_no_thread_process_or_port(work, remote):
    good = work.write(click_lines(300))
    with server_process(work.folder) as (_, address):
        options = {"addresses": address if remote else None, "cache": "disk", "epochs": 2}
        diverging = {"loss": "squared", "linear": "sgd", "rate": 1e20}
        before = held()
        work.train(good, **options)  # Libraries open a few descriptors on first use, and keep them.
        descriptors = psutil.Process().num_fds()
        for fit in range(20):
            with suppress(ShardfmError):
                work.train(good, **options, **(diverging if fit % 4 == 3 else {}))
        assert len(list(work.folder.glob("model*"))) == 16
        assert eventually(lambda: held() <= before), held() - before
        assert eventually(lambda: psutil.Process().num_fds() <= descriptors)
