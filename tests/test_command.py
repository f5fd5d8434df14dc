"""The installed command, as a shell sees it."""

import os
import pty
import subprocess
import termios
from contextlib import suppress

import pytest
from support import COMMAND, PATIENCE, command, flags, manifest_of


def test_the_demo_trains_and_scores(work):
    done = command("demo")
    assert done.returncode == 0, done.stderr
    figures = dict(pair.split("=") for pair in done.stdout.splitlines()[-1].split())
    assert float(figures["auc"]) > 0.75
    assert (work.folder / "shardfm-demo/predictions/_SUCCESS").exists()


@pytest.mark.parametrize(
    ("options", "status", "message"),
    [
        ({"ml.lern.rate": 0.1}, 2, "ml.learn.rate"),
        ({"index_range": 3}, 1, "line 1"),
        ({"loss": "squared", "linear": "sgd", "embedding": "sgd", "rate": 1000}, 1, "diverged"),
    ],
)
def test_a_failed_job_exits_non_zero_with_one_line_and_no_output(
    work, clicks, options, status, message
):
    done = command("train", *flags(train=clicks, save="new/model", **options))
    assert done.returncode == status
    assert done.stderr.splitlines()[-1].startswith("shardfm: error: ")
    assert message in done.stderr.splitlines()[-1]
    assert "Traceback" not in done.stderr
    assert "Warning" not in done.stderr
    assert not any(work.folder.iterdir())


def test_a_terminal_gets_a_progress_bar(clicks):
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    arguments = [COMMAND, "train", *flags(train=clicks, epochs=1)]
    with subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=theirs) as process:
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):  # Linux's end of file
            while chunk := terminal.read(4096):
                shown += chunk
        results = process.communicate(timeout=PATIENCE)[0]
    assert process.returncode == 0
    assert b"\repoch 1:" in shown
    assert b"%|" in shown
    assert b"rows/s" in shown
    assert results.startswith(b"epoch=1 ")


def test_a_pipe_gets_plain_lines(clicks):
    arguments = [COMMAND, "train", *flags(train=clicks, epochs=2)]
    done = subprocess.run(arguments, capture_output=True, check=True, timeout=PATIENCE)
    assert [line.split()[0] for line in done.stdout.splitlines()] == [b"epoch=1", b"epoch=2"]
    for mark in (b"\r", b"\x1b", b"%|"):
        assert mark not in done.stdout + done.stderr


@pytest.mark.parametrize(
    ("redirection", "status"), [("2>&1", 0), (">&- 2>&-", 0), (">/dev/full 2>&1", 1)]
)
def test_training_saves_its_model_when_it_cannot_print(work, clicks, redirection, status):
    read_descriptor, write_descriptor = os.pipe()
    os.close(read_descriptor)  # As `head` does when it exits.
    arguments = [COMMAND, "train", *flags(train=clicks, save="model", epochs=2, ratio=0)]
    with open(write_descriptor, "wb") as pipe:
        script = f'exec "$@" {redirection}'
        done = subprocess.run(["sh", "-c", script, "sh", *arguments], stdout=pipe, timeout=PATIENCE)
    assert done.returncode == status
    assert manifest_of(work.folder / "model")["progress"]["epochs"] == 2
