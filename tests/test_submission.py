"""From a job's options to Spark's settings, without starting Spark."""

import math

import pytest
from support import flags

from shardfm.core.errors import OptionError, ShardfmError
from shardfm.driver.launchers import spark_settings
from shardfm.driver.launchers.choice import launch
from shardfm.driver.options.parsing import from_arguments

STANDALONE = "spark://127.0.0.1:7077"


def settings(*pairs, site=None, **options):
    given = from_arguments([*(f"-D{pair}" for pair in pairs), *flags(**options)])
    asked = spark_settings.stated(given)
    found = (site or {}) | asked | spark_settings.derived(given, asked, site or {})
    spark_settings.check(given, found)
    return found


def overhead_gb(found):
    return int(found["spark.executor.memoryOverhead"].removesuffix("m")) / 1024


def test_memory_options_size_the_overhead_not_the_heap():
    assert "spark.executor.memory" not in settings(server_gb=20)
    assert overhead_gb(settings(server_gb=20, worker_gb=1)) == 20.5
    assert overhead_gb(settings(server_gb=1, worker_gb=12)) == 12.5
    assert overhead_gb(settings("spark.executor.cores=3", server_gb=10)) == 31.5


def test_spark_keys_pass_through_and_win():
    given = {"spark.executor.memoryOverhead": "7g", "spark.yarn.queue": "a", "spark.anything": "x"}
    assert settings("queue=b", server_gb=20, **given).items() >= given.items()


@pytest.mark.parametrize("master", [STANDALONE, "yarn", "k8s://https://127.0.0.1:6443"])
@pytest.mark.parametrize("task_cores", [1, 2, 3])
@pytest.mark.parametrize("executor_cores", [None, 3, 8])
def test_every_manager_is_asked_for_just_enough_slots(master, task_cores, executor_cores):
    cores = {"angel.ps.cpu.vcores": task_cores, "spark.executor.cores": executor_cores}
    found = settings(master=master, workers=5, servers=2, **cores)
    each = (executor_cores or task_cores) // task_cores
    executors = math.ceil(7 / each)
    if master == STANDALONE:
        assert int(found["spark.cores.max"]) == executors * (executor_cores or task_cores)
        assert "spark.executor.instances" not in found
    else:
        assert int(found["spark.executor.instances"]) == executors
    assert spark_settings.most_slots(found) == executors * each


def test_a_group_shares_its_cores_among_its_tasks():
    found = settings("angel.worker.cpu.vcores=5", "angel.worker.task.number=3", master="yarn")
    assert (found["spark.task.cpus"], found["spark.executor.cores"]) == ("2", "2")


@pytest.mark.parametrize("pair", ["action.type=predict", "shardfm.ps.addresses=127.0.0.1:1"])
def test_nothing_is_reserved_for_servers_that_spark_does_not_run(pair):
    found = settings(pair, "angel.ps.cpu.vcores=4", master="yarn", workers=3, server_gb=50)
    assert (found["spark.executor.instances"], found["spark.task.cpus"]) == ("3", "1")
    assert overhead_gb(found) == 2.5


def test_a_sites_defaults_size_the_executors_but_cannot_make_them_dynamic():
    site = {"spark.executor.cores": "4", "spark.dynamicAllocation.enabled": "true"}
    found = settings(master="yarn", workers=6, servers=2, site=site)
    assert (found["spark.executor.instances"], overhead_gb(found)) == ("2", 18)
    assert found["spark.dynamicAllocation.enabled"] == "false"


def test_angels_keys_for_yarn_and_kubernetes():
    yarn = "angel.deploy.mode=YARN queue=ads angel.job.name=ctr angel.kerberos.principal=me"
    assert settings(*yarn.split(), "angel.kerberos.keytab=k").items() >= {
        ("spark.master", "yarn"),
        ("spark.yarn.queue", "ads"),
        ("spark.app.name", "ctr"),
        ("spark.kerberos.principal", "me"),
        ("spark.kerberos.keytab", "k"),
    }
    pods = "master=https://127.0.0.1:6443 namespace=n serviceaccount=s container.image=i"
    pairs = [f"angel.kubernetes.{pair}" for pair in pods.split()]
    assert settings("angel.deploy.mode=KUBERNETES", *pairs).items() >= {
        ("spark.master", "k8s://https://127.0.0.1:6443"),
        ("spark.kubernetes.namespace", "n"),
        ("spark.kubernetes.authenticate.driver.serviceAccountName", "s"),
        ("spark.kubernetes.container.image", "i"),
    }
    volume = "volumes.hostPath.test.mount.path"
    keys = (f"master.{volume}", "executorEnv.TZ", "master.port")
    options = from_arguments([f"-Dangel.kubernetes.{key}=x" for key in keys])
    assert list(options.spark) == [f"spark.kubernetes.driver.{volume}", "spark.executorEnv.TZ"]
    assert options.unused == ("angel.kubernetes.master.port",)


def refusal(pairs):
    with pytest.raises(ShardfmError) as caught, launch(from_arguments(pairs.split())):
        pass
    return str(caught.value)


@pytest.mark.parametrize(
    ("pairs", "message"),
    [
        ("-Dspark.master=yarn -Dspark.dynamicAllocation.enabled=TRUE", "enabled=false"),
        ("-Dangel.deploy.mode=KUBERNETES", "needs angel.kubernetes.master"),
        ("-Dangel.deploy.mode=YARN -Dspark.master=local", "contradicts"),
        ("-Dangel.deploy.mode=YARN", "HADOOP_CONF_DIR"),
        ("-Dspark.master=yarn -Dspark.submit.deployMode=cluster", "with spark-submit"),
        ("-Dspark.master=local -Dspark.task.cpus=0", "spark.task.cpus=0"),
        ("-Dspark.master=local -Dspark.executor.cores=two", "spark.executor.cores=two"),
        ("-Dspark.master=local -Dshardfm.python.archive=gone.tgz", "no such file"),
        ("-Dspark.remote=sc://127.0.0.1", "Spark Connect"),
        ("-Dspark.master=sc://127.0.0.1", "Spark Connect"),
        ("-Dspark.master=local -Dspark.api.mode=connect", "Spark Connect"),
    ],
)
def test_what_cannot_work_is_refused_before_spark_starts(pairs, message, monkeypatch):
    for name in ("HADOOP_CONF_DIR", "YARN_CONF_DIR", "SPARK_CONF_DIR", "SPARK_HOME"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setattr("pyspark.SparkContext._active_spark_context", None)
    monkeypatch.setattr("pyspark.SparkContext._ensure_initialized", None)
    assert message in refusal(pairs)


def test_an_executor_must_hold_a_task():
    with pytest.raises(OptionError, match="too few"):
        settings("spark.executor.cores=2", "angel.ps.cpu.vcores=3")


def test_scoring_may_have_dynamic_allocation():
    found = settings("action.type=predict", site={"spark.dynamicAllocation.enabled": "true"})
    assert found["spark.dynamicAllocation.enabled"] == "true"


@pytest.mark.parametrize(
    ("variable", "refused", "local"),
    [
        ("SPARK_REMOTE", "", "-Dangel.deploy.mode=LOCAL"),
        ("SPARK_CONNECT_MODE_ENABLED", "-Dspark.master=local", ""),  # Set by a Connect session.
    ],
)
def test_connect_in_the_environment(variable, refused, local, monkeypatch):
    monkeypatch.setenv(variable, "sc://127.0.0.1")
    assert "Spark Connect" in refusal(refused)
    with launch(from_arguments(local.split())) as launcher:
        assert launcher.name == "this machine"
