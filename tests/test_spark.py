"""Jobs on real executors, against gRPC servers that they start inside Spark."""

import http.client
import re
import socket
from contextlib import closing, suppress
from unittest.mock import Mock

import psutil
import pytest
from support import arrays_of, assert_same_model, click_lines, eventually, flags, started

from shardfm.core.errors import OptionError, ShardfmError
from shardfm.driver.console import Console
from shardfm.driver.launchers.spark_session import spark_context
from shardfm.driver.options.parsing import from_arguments

MASTER = "local-cluster[2,3,1024]"
LOOPBACK = {
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",
}


def listening(processes):
    """The Python processes among these that serve gRPC. Spark's daemon listens on one thread."""
    found = []
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            ports = [c for c in process.net_connections() if c.status == psutil.CONN_LISTEN]
            if ports and "python" in process.name() and process.num_threads() > 4:
                found.append(process)
    return found


@pytest.fixture(scope="class")
def context():
    with spark_context(from_arguments(flags(master=MASTER, **LOOPBACK))) as context:
        yield context


@pytest.mark.spark
@pytest.mark.usefixtures("context")
class TestOnSharedExecutors:
    @pytest.mark.parametrize("count", [1, 3])
    def test_spark_and_local_mode_predict_the_same(self, work, clicks, capsys, count):
        options = {"workers": 2, "epochs": 3, "ratio": 0.1}
        local = work.train(clicks, **options)
        on_spark = work.train(clicks, master=MASTER, servers=count, **options)
        assert f"{count} server(s) on Spark" in capsys.readouterr().err
        assert_same_model(local, on_spark)
        data = work.write(click_lines(1000, seed=1) * 70)  # More than one task's rows.
        assert work.predict(on_spark, data, master=MASTER) == work.predict(local, data)
        assert work.evaluate(on_spark, data, master=MASTER) == work.evaluate(local, data)
        assert eventually(lambda: not listening(psutil.Process().children(recursive=True)))

    def test_inctrain_on_servers_given_by_address(self, work, clicks, servers):
        resumed = work.inctrain(work.train(clicks), clicks, master=MASTER, addresses=servers(2))
        assert_same_model(resumed, work.train(clicks, epochs=2))

    def test_hosted_servers_with_tls_metrics_and_asynchronous_workers(
        self, work, clicks, monkeypatch
    ):
        with socket.create_server(("127.0.0.1", 0)) as free:
            port = free.getsockname()[1]
        scraped, result = [], Console.result

        def scrape(*arguments):
            with closing(http.client.HTTPConnection("127.0.0.1", port)) as connection:
                connection.request("GET", "/metrics")
                scraped.append(connection.getresponse().read().decode())
            result(*arguments)

        monkeypatch.setattr(Console, "result", scrape)
        options = {"shardfm.tls": True, "shardfm.ps.metrics.port": port, "staleness": -1}
        model = work.train(clicks, master=MASTER, workers=3, servers=1, checkpoint_ms=1, **options)
        assert arrays_of(model)["linear.counts"].sum() == 3000 * 5
        assert re.search(r"shardfm_rows_total{.*} 3000\.0", scraped[0])

    def test_a_job_with_no_counts_goes_on_in_the_same_slots(
        self, work, clicks, monkeypatch, capsys
    ):
        options = {"master": MASTER, "workers": None, "epochs": 2, "save": work.folder / "model"}
        with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
            patch.setattr(Console, "result", Mock(side_effect=[None, KeyboardInterrupt]))
            work.train(clicks, **options)
        assert_same_model(work.train(clicks, **options), work.train(clicks, workers=4, epochs=2))
        assert "Going on from the end of epoch 1" in capsys.readouterr().err

    def test_too_few_slots_fails_with_both_numbers(self, work, clicks):
        with pytest.raises(ShardfmError, match=r"needs 8 Spark slots.*Spark has 6"):
            work.train(clicks, master=MASTER, workers=5, servers=3)
        assert not any(work.folder.iterdir())

    def test_a_running_context_is_checked_and_left_as_it_is(self, context, capsys, monkeypatch):
        def enter(**options):
            with spark_context(from_arguments(flags(**options))) as found:
                assert found is context

        enter(master=MASTER, **LOOPBACK, **{"spark.executor.memory": "9g"})
        assert capsys.readouterr().err.endswith("already running: spark.executor.memory\n")
        with pytest.raises(OptionError, match=r"already running on local-cluster.*not on yarn"):
            enter(master="yarn")
        dynamic = context.getConf().set("spark.dynamicAllocation.enabled", "true")
        monkeypatch.setattr(context, "getConf", lambda: dynamic)
        with pytest.raises(OptionError, match="dynamicAllocation"):
            enter()

    def test_containers_too_small_for_the_options_are_named(self, context, capsys, monkeypatch):
        monkeypatch.setattr(context, "master", "yarn")
        for server_gb, warnings in ((4, 0), (5, 1)):
            with spark_context(from_arguments(flags(server_gb=server_gb))):
                assert capsys.readouterr().err.count("memoryOverhead=5632m") == warnings

    def test_executors_without_python_get_advice(self, work, clicks, context, monkeypatch):
        model = work.train(clicks)
        monkeypatch.setattr(context, "pythonExec", "/no/such/python")
        with pytest.raises(ShardfmError, match=r"/no/such/python.*shardfm pack"):
            work.predict(model, clicks, master=MASTER)

    def test_bad_input_on_an_executor_gives_one_clear_error(self, work, clicks, context, capsys):
        lines = click_lines(1000) * 80
        lines[700] = "1 4:abc"  # The driver's survey does not read this row.
        data, model = work.write(lines), work.train(clicks)
        jobs = [
            lambda: work.train(data, master=MASTER, servers=1, save=work.folder / "new"),
            lambda: work.predict(model, data, master=MASTER, out=work.folder / "new"),
        ]
        for run in jobs:
            with pytest.raises(ShardfmError) as caught:
                run()
            assert str(caught.value).startswith(f"{data}, line 701: '4:abc'")
            assert "\n" not in str(caught.value)
            assert not (work.folder / "new").exists()
        assert "on Spark" in capsys.readouterr().err
        assert eventually(lambda: not context.statusTracker().getActiveJobsIds())


@pytest.mark.spark
def test_servers_exit_when_the_driver_is_killed(work, clicks):
    def alive():
        return [p for p in family if p.is_running() and not exited(p)]

    def exited(process):
        with suppress(psutil.NoSuchProcess):
            return process.status() == psutil.STATUS_ZOMBIE
        return True

    endless = flags(train=clicks, save="model", epochs=10**6, ratio=0, workers=1, servers=1)
    endless += flags(options=work.write("spark.hadoop.fs.s3a.secret.key=hush", ".conf"))
    with started("train", *endless, *flags(master="local-cluster[1,2,1024]", **LOOPBACK)) as driver:
        assert driver.stdout.readline().startswith("epoch=1")
        family = psutil.Process(driver.pid).children(recursive=True)
        try:
            assert len(listening(family)) == 1
            assert "hush" not in str([process.cmdline() for process in family])
            driver.kill()
            assert eventually(lambda: not alive(), 60), alive()
        finally:
            for process in alive():
                process.kill()
    assert not list(work.folder.rglob("manifest.json"))
