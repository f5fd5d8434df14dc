"""Getting a Spark context, however the job was started, and counting its slots."""

import os
import re
import shutil
import sys
import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from py4j.protocol import Py4JError, Py4JJavaError
from pyspark import SparkConf, SparkContext
from pyspark.errors import PySparkException

from shardfm.core.errors import OptionError, ShardfmError
from shardfm.driver.console import Console
from shardfm.driver.launchers import spark_settings
from shardfm.driver.launchers.spark_settings import Settings
from shardfm.driver.options.table import Options

_ARRIVAL_SECONDS = 5  # between executors that were asked for together
_SECRET = re.compile(r"secret|password|token|credential|key(?!tab)", re.IGNORECASE)
# What is read before the application starts: by spark-submit, and in cluster mode by the manager.
_EARLY = re.compile(
    r"spark\.(driver\.(memory|cores|extra)|kerberos\.(keytab|principal)|jars\.packages|submit\.)"
)
_EARLY_IN_CLUSTER = re.compile(
    r"spark\.(app\.name|yarn\.queue|kubernetes\.(namespace|driver|authenticate\.driver))"
)
_NO_SHARDFM = re.compile(r"No module named|Cannot run program")


def _with_root_cause(exception: Any) -> str:
    text, root = str(exception.getMessage()), exception
    while cause := root.getCause():
        root = cause
    return text if str(root.getMessage() or "") in text else f"{text} ({root.toString()})"


def explain(error: Exception) -> ShardfmError:
    """A Spark failure without its stack traces."""
    from_java = error.java_exception if isinstance(error, Py4JJavaError) else None
    text = _with_root_cause(from_java) if from_java else str(error)
    python_errors = re.findall(r"^[\w.]*(?:Error|Exception): .*", text, re.MULTILINE)
    cause = python_errors[-1] if "Traceback" in text and python_errors else text.strip()
    message = "Spark: " + " ".join(cause.split("\n\tat ")[0].split())[:600]
    if _NO_SHARDFM.search(message):
        message += (
            ". Executors need shardfm: name their Python in spark.pyspark.python, "
            "or give the output of `shardfm pack` in shardfm.python.archive"
        )
    return ShardfmError(message)


def _conf(settings: Settings) -> SparkConf:
    return SparkConf().setAll(list(settings.items()))


def _too_late(options: Options, actual: Settings, keys: Iterable[str], reason: str) -> None:
    """Name the options among `keys` that the job will not get. Another master is an error."""
    asked, master = spark_settings.stated(options), actual["spark.master"]
    if asked.get("spark.master", master) != master:
        raise OptionError(f"{reason} on {master}, not on {asked['spark.master']}")
    if lost := sorted(key for key in keys if actual.get(key) != asked[key]):
        Console(options).note(f"Unused, because {reason}: {', '.join(lost)}")


def _submitted_settings(options: Options) -> dict[str, str]:
    """Whatever spark-submit has set stays, and the options fill in the rest."""
    SparkContext._ensure_initialized()
    theirs, asked = dict(SparkConf().getAll()), spark_settings.stated(options)
    spark_settings.refuse_connect(theirs)
    in_pod = theirs.get("spark.kubernetes.submitInDriver") == "true"
    in_cluster = in_pod or theirs.get("spark.submit.deployMode") == "cluster"
    if theirs.get("spark.app.name") == Path(sys.argv[0]).name:  # For want of --name.
        del theirs["spark.app.name"]
    settled = {
        key: value
        for key, value in asked.items()
        if not (_EARLY.match(key) or (in_cluster and _EARLY_IN_CLUSTER.match(key)))
    } | theirs
    _too_late(options, settled, asked, "spark-submit has set Spark up")
    return settled | spark_settings.derived(options, settled, {})


def _own_settings(options: Options) -> dict[str, str]:
    """Start the JVM first: only it knows spark-defaults.conf, which may size the executors."""
    asked = spark_settings.stated(options)
    spark_settings.check(options, asked)
    if asked.get("spark.submit.deployMode") == "cluster":
        raise OptionError("for spark.submit.deployMode=cluster, start the job with spark-submit")
    configured = {"HADOOP_CONF_DIR", "YARN_CONF_DIR", "SPARK_CONF_DIR", "SPARK_HOME"}
    if asked.get("spark.master") == "yarn" and not configured & set(os.environ):
        raise ShardfmError("to run on YARN, set HADOOP_CONF_DIR to the folder of yarn-site.xml")
    if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
        raise ShardfmError("Spark needs Java 17 or later. Without spark.master, jobs need none.")
    if not SparkContext._gateway:
        # These become the JVM's arguments, which every user of the host can read.
        public = {key: value for key, value in asked.items() if not _SECRET.search(key)}
        SparkContext._ensure_initialized(conf=_conf(public))
        for key in public.keys() - {"spark.master"}:  # Or a later job would inherit them.
            SparkContext._jvm.System.clearProperty(key)  # type: ignore[union-attr]
    site = dict(SparkConf().getAll())
    return site | asked | spark_settings.derived(options, asked, site)


def _new_context(options: Options, stack: ExitStack) -> SparkContext:
    submitted = "PYSPARK_GATEWAY_PORT" in os.environ
    settings = _submitted_settings(options) if submitted else _own_settings(options)
    spark_settings.check(options, settings)
    context = SparkContext(conf=_conf(settings))
    stack.callback(context.stop)
    usual = "python3" if str(context.master).startswith("k8s") else sys.executable
    named = settings.get("spark.pyspark.python") or os.environ.get("PYSPARK_PYTHON")
    context.pythonExec = named or usual
    return context


def _check_overhead(options: Options, context: SparkContext) -> None:
    settings, key = dict(context.getConf().getAll()), "spark.executor.memoryOverhead"
    wanted = spark_settings.overhead_mb(options, settings)
    sizes = context._jvm.org.apache.spark.network.util  # type: ignore[union-attr]
    if sizes.JavaUtils.byteStringAs(settings.get(key, "0"), sizes.ByteUnit.MiB) < wanted:
        Console(options).note(
            f"Executors may be killed for their memory: start Spark with {key}={wanted}m, "
            "or lower angel.worker.memory.gb and angel.ps.memory.gb"
        )


def _archive_uri(path: str) -> str:
    if re.match(r"[A-Za-z][A-Za-z0-9+.-]+:/", path):  # Hadoop prints `hdfs:/a` with one slash.
        return path
    file = Path(path).expanduser().absolute()
    if not file.is_file():
        raise OptionError(f"shardfm.python.archive: no such file: {path}")
    return file.as_uri()


@contextmanager
def spark_context(options: Options) -> Iterator[SparkContext]:
    """The running context, which is left as it was, or a new one, which is stopped afterwards."""
    archive = options.python_archive and _archive_uri(options.python_archive)
    with ExitStack() as stack:
        try:
            if context := SparkContext._active_spark_context:
                actual, asked = dict(context.getConf().getAll()), spark_settings.stated(options)
                _too_late(options, actual, asked, "Spark is already running")
                spark_settings.check(options, actual)
            else:
                context = _new_context(options, stack)
            if spark_settings.is_contained(str(context.master)):
                _check_overhead(options, context)
            if archive and not spark_settings.is_local(str(context.master)):
                folder = f"shardfm-python-{zlib.crc32(archive.encode()):08x}"
                context.addArchive(f"{archive}#{folder}")
                stack.callback(setattr, context, "pythonExec", context.pythonExec)
                context.pythonExec = f"./{folder}/bin/python"
        except (Py4JError, PySparkException) as error:
            raise explain(error) from None
        yield context


def count_slots(context: SparkContext, wanted: int, wait_seconds: float, *, all_of: bool) -> int:
    """The tasks that can run at once, after waiting for executors to bring `wanted`.

    With `all_of`, it also waits until no more arrive.
    """
    most = spark_settings.most_slots(dict(context.getConf().getAll()))
    if most < wanted:
        return int(most)
    if str(context.master).startswith("local-cluster"):
        wanted = int(most)
    elif spark_settings.is_local(str(context.master)):
        wait_seconds = 0
    scala = context._jsc.sc()
    profile = scala.resourceProfileManager().defaultResourceProfile()
    slots, started = 0, time.monotonic()
    last_arrival = started
    while True:
        now = time.monotonic()
        if (found := scala.maxNumConcurrentTasks(profile)) != slots:
            slots, last_arrival = found, now
        settled = slots >= most or now - last_arrival > _ARRIVAL_SECONDS
        if slots >= wanted and (settled or not all_of):
            return slots
        if now - started >= wait_seconds:
            return slots
        time.sleep(0.1)
