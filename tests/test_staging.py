"""Staging directories outlive no job for long, and their write errors name them."""

import errno
import gzip
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from support import eventually
from tables import click_table, save_parquet

from shardfm.core.errors import ShardfmError
from shardfm.core.storage import Location
from shardfm.driver.inputs import staging
from shardfm.driver.inputs.staging import open_staging_directory

KILLED_JOB = """
import os, signal, sys
from shardfm.core.storage import Location
from shardfm.driver.inputs.staging import open_staging_directory
parent = Location.of(sys.argv[1])
with open_staging_directory(parent, True, False), open_staging_directory(parent, False, True):
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_a_later_job_deletes_only_abandoned_staging_directories(work):
    (parent := work.folder / "parent").mkdir()
    with open_staging_directory(Location.of(parent), True, False) as running:
        assert (
            subprocess.run([sys.executable, "-c", KILLED_JOB, parent]).returncode == -signal.SIGKILL
        )
        assert len(list(parent.iterdir())) == 3
        (foreign := parent / f"shardfm-staging-{'0' * 16}").mkdir()
        work.train(["1 1:1", "0 2:1"], cache_path=parent)
        assert set(parent.iterdir()) == {Path(running.path), foreign}


def test_another_hosts_directory_is_deleted_once_its_lease_expires(work):
    (directory := work.folder / f"_staging-{'0' * 16}").mkdir()
    (lease := directory / "_shardfm_lease").write_text("another host")
    for age_hours, survives in ((23, True), (25, False)):
        os.utime(lease, (time.time() - age_hours * 3600,) * 2)
        with open_staging_directory(Location.of(work.folder), False, False):
            assert directory.exists() == survives


def test_a_running_job_renews_its_lease(work, monkeypatch):
    monkeypatch.setattr(staging, "_RENEWAL_INTERVAL_SECONDS", 0.01)
    with open_staging_directory(Location.of(work.folder), False, False) as directory:
        os.utime(lease := Path(directory.path) / "_shardfm_lease", (0, 0))
        assert eventually(lambda: lease.stat().st_mtime > 0)


def test_a_write_error_names_the_staging_directory(work, monkeypatch):
    create_file = Location.create

    def fail_in_staging(location):
        if "staging-" in location.parent.name:
            raise OSError(errno.ENOSPC, "No space left on device")
        return create_file(location)

    monkeypatch.setattr(Location, "create", fail_in_staging)
    for path in (work.write(gzip.compress(b"1 1:1")), save_parquet(work, click_table(20))):
        with pytest.raises(ShardfmError, match=rf"{work.folder}/_staging-\w+ .*No space left"):
            work.train(path, **{"shardfm.staging.path": work.folder})
