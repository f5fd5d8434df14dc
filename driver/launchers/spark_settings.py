"""The Spark settings that follow from a job's options."""

import math
import os
import re
from collections import ChainMap
from collections.abc import Mapping

from shardfm.core.errors import OptionError
from shardfm.driver.options.table import Options

Settings = Mapping[str, str]

SERVER_GB = 4
_PYTHON_GB = 0.5  # A server's interpreter and buffers, and the JVM's own overhead.
_MOST_SERVERS = 32  # A worker calls each once a step, and more would take over a quarter of it.
_MASTERS = {"yarn": "yarn", "kubernetes": "k8s://"}
_RENAMED = {
    "job_name": "spark.app.name",
    "queue": "spark.yarn.queue",
    "keytab": "spark.kerberos.keytab",
    "principal": "spark.kerberos.principal",
    "namespace": "spark.kubernetes.namespace",
    "service_account": "spark.kubernetes.authenticate.driver.serviceAccountName",
    "image": "spark.kubernetes.container.image",
    "pull_policy": "spark.kubernetes.container.image.pullPolicy",
}
_QUIET = {
    "spark.executorEnv.GRPC_VERBOSITY": "NONE",
    "spark.log.level": "ERROR",
    "spark.python.worker.faulthandler.enabled": "true",
    "spark.ui.showConsoleProgress": "false",
}


def default_servers(workers: int) -> int:
    """A server spends about as much on a row as a worker does."""
    return min(max(3 * workers // 4, 1), _MOST_SERVERS)


def is_local(master: str) -> bool:
    """Whether tasks run in the driver's own JVM."""
    return master.partition("[")[0] == "local"


def is_contained(master: str) -> bool:
    """Whether executors run in containers, which are counted and whose memory is limited."""
    return master.startswith(tuple(_MASTERS.values()))


def _trains(options: Options) -> bool:
    return options.action in ("train", "inctrain")


def _hosts_servers(options: Options) -> bool:
    return _trains(options) and not options.addresses


def _count(settings: Settings, key: str, otherwise: int) -> int:
    value = settings.get(key, str(otherwise)).strip()
    if not value.isdecimal() or not int(value):
        raise OptionError(f"{key}={value}: expected a whole number of 1 or more")
    return int(value)


def stated(options: Options) -> dict[str, str]:
    """What the options say outright, in Spark's words. A `spark.*` key wins over Angel's."""
    settings = {
        key: getattr(options, name) for name, key in _RENAMED.items() if name in options.given
    }
    if options.deploy_mode == "yarn":
        settings["spark.master"] = "yarn"
    elif options.deploy_mode == "kubernetes" and options.kubernetes_master:
        settings["spark.master"] = "k8s://" + options.kubernetes_master.removeprefix("k8s://")
    return settings | dict(options.spark)


def refuse_connect(settings: Settings, *, wants_spark: bool = True) -> None:
    signs = {
        "spark.remote": "spark.remote" in settings,
        "spark.master=sc://": settings.get("spark.master", "").startswith("sc://"),
        "spark.api.mode=connect": settings.get("spark.api.mode", "").lower() == "connect",
        "SPARK_REMOTE": "SPARK_REMOTE" in os.environ,
        "this process's session": wants_spark and "SPARK_CONNECT_MODE_ENABLED" in os.environ,
    }
    if sign := next((sign for sign, found in signs.items() if found), None):
        raise OptionError(
            f"Spark Connect ({sign}) is not supported, because executors must reach the driver. "
            "Use a classic spark.master, or angel.deploy.mode=LOCAL for no Spark"
        )


def check(options: Options, settings: Settings) -> None:
    """Refuse settings that the job cannot run under."""
    master = settings.get("spark.master", "")
    if options.deploy_mode == "kubernetes" and not master:
        raise OptionError("angel.deploy.mode=KUBERNETES needs angel.kubernetes.master")
    if not master.startswith(_MASTERS.get(options.deploy_mode or "", "")):
        mode = str(options.deploy_mode).upper()
        raise OptionError(f"angel.deploy.mode={mode} contradicts spark.master={master}")
    dynamic = settings.get("spark.dynamicAllocation.enabled", "").strip().lower() == "true"
    if dynamic and _trains(options) and not is_local(master):
        raise OptionError(
            "workers and servers must start together, so Spark must be started with "
            "spark.dynamicAllocation.enabled=false"
        )
    task_cores = _count(settings, "spark.task.cpus", 1)
    if (cores := _count(settings, "spark.executor.cores", task_cores)) < task_cores:
        raise OptionError(
            f"spark.executor.cores={cores} is too few for a task of {task_cores} cores "
            "(spark.task.cpus, or angel.worker.cpu.vcores and angel.ps.cpu.vcores)"
        )


def overhead_mb(options: Options, settings: Settings) -> int:
    """What an executor's Python processes may take. Any of its slots may get a server."""
    slots = _count(settings, "spark.executor.cores", 1) // _count(settings, "spark.task.cpus", 1)
    server_gb = (options.server_memory_gb or SERVER_GB) if _hosts_servers(options) else 0
    slot_gb = max(options.worker_memory_gb, server_gb) + _PYTHON_GB
    return math.ceil(slot_gb * max(slots, 1) * 1024)


def derived(options: Options, settled: Settings, site: Settings) -> dict[str, str]:
    """The settings to add to those that are `settled`. They win over the `site`'s defaults."""
    settings = {"spark.app.name": options.job_name, **_QUIET}
    known = ChainMap(dict(settled), settings, dict(site))
    master, trains = known.get("spark.master", ""), _trains(options)
    contained, hosts_servers = is_contained(master), _hosts_servers(options)
    if trains:
        settings["spark.dynamicAllocation.enabled"] = "false"
    if trains and contained and "slot_wait_ms" not in options.given:  # Queues and images are slow.
        settings["spark.scheduler.minRegisteredResourcesRatio"] = "1"
        settings["spark.scheduler.maxRegisteredResourcesWaitingTime"] = "300s"

    if options.given & {"worker_cores", "server_cores"}:
        worker_cores = -(-options.worker_cores // options.worker_tasks)
        wanted = max(worker_cores, options.server_cores if hosts_servers else 1)
        settings["spark.task.cpus"] = str(wanted)
    task_cores = _count(known, "spark.task.cpus", 1)
    if task_cores > _count(site, "spark.executor.cores", 1):
        settings["spark.executor.cores"] = str(task_cores)
    cores = _count(known, "spark.executor.cores", 1)
    settings["spark.executor.memoryOverhead"] = f"{overhead_mb(options, known)}m"

    workers = options.workers or 1
    servers = (options.servers or default_servers(workers)) if hosts_servers else 0
    executors = -(-(workers + servers) // max(cores // task_cores, 1))
    if contained and (options.workers or (options.servers and hosts_servers)):
        settings["spark.executor.instances"] = str(executors)
    elif master.startswith("spark://") and options.workers:  # It hands out cores, not executors.
        settings["spark.cores.max"] = str(executors * cores)
    return {key: value for key, value in settings.items() if key not in settled}


def most_slots(settings: Settings) -> float:
    """A bound on the tasks that can ever run at once."""
    master = settings["spark.master"]
    task_cores = _count(settings, "spark.task.cpus", 1)
    cores = _count(settings, "spark.executor.cores", task_cores)
    each, most = cores // task_cores, math.inf
    if cluster := re.fullmatch(r"local-cluster\[\s*(\d+)\s*,\s*(\d+).*", master):
        most = int(cluster[1]) * (int(cluster[2]) // task_cores)
    if master.startswith(("spark://", "local-cluster")) and "spark.cores.max" in settings:
        most = min(most, _count(settings, "spark.cores.max", 1) // cores * each)
    if is_contained(master) and "spark.executor.instances" in settings:
        most = int(settings["spark.executor.instances"]) * each
    return most
