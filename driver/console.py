"""What a job says: results on standard output and in the log, all else on standard error."""

import json
import re
import secrets
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from shardfm.core.errors import ShardfmError
from shardfm.core.storage import Location
from shardfm.driver.options.table import Options
from shardfm.driver.outputs import check_writable, read_head
from shardfm.driver.streams import print_message

_PLAIN_SECONDS = 10.0
_FIGURE = rb"[^\s=]+=(?:-?[\d.]+|undefined|nan|-?inf)"
_LOG_START = re.compile(rb"\Z|%s(?: %s)+\n" % (_FIGURE, _FIGURE))


def _shown(name: str, value: float | None) -> str:
    if value is None:
        return f"{name}=undefined"
    if name == "seconds":
        return f"{name}={value:.3f}"
    return f"{name}={value}" if isinstance(value, int) else f"{name}={value:.6f}"


def _check_log_file(file: Location) -> None:
    check_writable(file.parent, "angel.log.path")
    if file.is_folder():
        raise ShardfmError(f"{file} (angel.log.path) is a folder, not a file")
    if file.exists() and not _LOG_START.match(read_head(file, 4096)):
        raise ShardfmError(
            f"{file} is not a log of shardfm's metrics: move it, or choose another angel.log.path"
        )


def _append_line(file: Location, line: str) -> None:
    file.parent.make_folder()
    if file.is_local:
        with open(file.path, "a") as stream:
            stream.write(f"{line}\n")
        return
    temporary_file = file.parent / f".log-{secrets.token_hex(4)}"  # Object stores cannot append.
    temporary_file.write((file.read() if file.exists() else b"") + f"{line}\n".encode())
    temporary_file.move_to(file)


class Console:
    def __init__(self, options: Options) -> None:
        self._as_json = options.output_format == "json"
        self._quiet = options.quiet
        self._log = Location.of(options.log_path) / "log" if options.log_path else None
        if self._log:
            _check_log_file(self._log)
        self._write_failure: str | None = None

    def note(self, message: str) -> None:
        if not self._quiet:
            print_message(message)

    def result(self, figures: Mapping[str, float | None]) -> None:
        line = " ".join(_shown(name, value) for name, value in figures.items())
        try:
            if not self._quiet:
                print(json.dumps(figures) if self._as_json else line, flush=True)
        except BrokenPipeError:  # The reader wants no more, as after `| head`.
            pass
        except OSError as error:
            self._write_failure = f"standard output: {error}"
        try:
            if self._log:
                _append_line(self._log, line)
        except OSError as error:
            self._write_failure = f"{self._log}: {error}"

    def check_results_printed(self) -> None:
        """Raise a write error that was deferred so that the job could save its output."""
        if self._write_failure:
            raise ShardfmError(
                f"the job finished, but could not write its metrics to {self._write_failure}"
            )

    @contextmanager
    def progress(self, title: str, total: int) -> Iterator[Callable[[int], None]]:
        """Gives a function to call with the rows done so far."""
        if not self._quiet and sys.stderr.isatty():
            from tqdm import tqdm

            with tqdm(desc=title, total=total, unit=" rows", unit_scale=True, leave=False) as bar:

                def move(done: int) -> None:
                    bar.update(min(done, total) - bar.n)

                yield move
            return
        started = said = time.monotonic()

        def say(done: int) -> None:
            nonlocal said
            if done and time.monotonic() - said >= _PLAIN_SECONDS:
                said = time.monotonic()
                speed = done / (said - started)
                left = max(total - done, 0) / speed
                self.note(
                    f"{title}: {done:,} of {total:,} rows, {speed:,.0f} rows/s, {left:.0f} s left"
                )

        yield say
