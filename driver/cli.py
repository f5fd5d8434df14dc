"""The `shardfm` command. Heavy imports wait until a job needs them."""

import atexit
import gc
import importlib
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import suppress
from typing import NoReturn

from shardfm.core.errors import OptionError, ShardfmError, describe
from shardfm.driver.options import listing, parsing
from shardfm.driver.options.job import ACTIONS
from shardfm.driver.streams import flush_or_discard_streams, open_closed_streams, print_message

_USAGE = """\
shardfm trains click-through models, on this machine or on Spark.

  shardfm train|inctrain|predict|evaluate -Dkey=value ...
  shardfm submit -Daction.type=train -Dkey=value ...
  shardfm demo [FOLDER]    make a small click log, train on it, score it
  shardfm options          list every option
  shardfm inspect MODEL    describe a model, or explain its scores
  shardfm export MODEL TO  write it for serving: slim, as a delta, Parquet, ONNX or Angel's text
  shardfm convert FROM TO  turn one of Angel's text models into one of ours
  shardfm server           run one parameter server
  shardfm pack FILE        pack this Python environment for executors that lack it

Those last five have a --help of their own.
Options can be written -Dk=v, -D k=v, --k v or --k=v, or read with --options FILE.
-Dspark.master=... runs the job on Spark, and every spark.* key is passed on.

Common options:
"""


_COMMANDS = ("server", "inspect", "export", "convert", "pack")


def _prepare_process() -> None:
    # Idle BLAS threads spin, and every core already has a worker.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("GRPC_VERBOSITY", "NONE")

    from shardfm.core.memory import reuse_freed_memory

    reuse_freed_memory()
    atexit.register(gc.freeze)  # Collecting what is about to vanish takes a fifth of a second.

    from shardfm.core.jit import on_first_compile

    notice = "Compiling kernels for this machine. That takes some seconds, and is done only once."
    on_first_compile(lambda: print_message(notice))


def run(arguments: Sequence[str]) -> None:
    command, *rest = arguments or ["--help"]
    if command in _COMMANDS:
        if not {"-h", "--help"} & set(rest):
            _prepare_process()
        importlib.import_module(f"shardfm.driver.commands.{command}").main(rest)
    elif {"-h", "--help"} & set(arguments) or command == "help":
        print(_USAGE + listing.as_help(common_only=True))
    elif command == "--version":
        from importlib.metadata import version

        print(version("shardfm"))
    elif command == "options":
        print(listing.as_markdown() if "--markdown" in rest else listing.as_help(common_only=False))
    elif command == "demo":
        folder = rest.pop(0) if rest and not rest[0].startswith("-") else "shardfm-demo"
        parsing.from_arguments(rest)
        _prepare_process()
        from shardfm.driver.demo import run_demo

        run_demo(folder, rest)
    elif command in (*ACTIONS, "submit"):
        action = [] if command == "submit" else [f"-Daction.type={command}"]
        options = parsing.from_arguments([*action, *rest])
        if action and options.action != command:
            raise OptionError(f"action.type={options.action} contradicts `shardfm {command}`")
        _prepare_process()
        from shardfm.driver.job import run_job

        run_job(options)
    else:
        raise OptionError(f"unknown command {command!r}: see shardfm --help")


def _terminate(number: int, _: object) -> NoReturn:
    raise SystemExit(128 + number)


def main() -> NoReturn:
    for number in (signal.SIGTERM, signal.SIGHUP):  # So that the job cleans up.
        if signal.getsignal(number) != signal.SIG_IGN:  # As under nohup.
            signal.signal(number, _terminate)
    open_closed_streams()
    try:
        run(sys.argv[1:])
        with suppress(BrokenPipeError):
            sys.stdout.flush()
    except KeyboardInterrupt:
        print_message("shardfm: interrupted")
        sys.exit(130)
    except BrokenPipeError:  # As after `| head`.
        sys.exit(141)
    except (ShardfmError, OSError, MemoryError) as error:
        print_message(f"shardfm: error: {describe(error)}")
        sys.exit(2 if isinstance(error, OptionError) else 1)
    finally:
        flush_or_discard_streams()
    sys.exit(0)
