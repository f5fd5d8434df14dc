"""The files in deploy/: their commands parse, and they agree with each other."""

import os
import re
import shlex
import subprocess
import sys
from importlib.metadata import version

import pytest
import yaml
from support import ROOT

from shardfm.driver import cli
from shardfm.driver.commands.arguments import Arguments
from shardfm.driver.launchers import spark_settings
from shardfm.driver.options.parsing import from_arguments

DEPLOY = ROOT / "deploy"
SERVICES = yaml.safe_load((DEPLOY / "compose.yaml").read_text())["services"]
OBJECTS = {
    item["kind"]: item
    for path in (DEPLOY / "kubernetes").iterdir()
    for item in yaml.safe_load_all(path.read_text())
}
SERVER, DRIVER = (
    OBJECTS[kind]["spec"]["template"]["spec"]["containers"][0] for kind in ("StatefulSet", "Job")
)


def job_options(arguments):
    options = from_arguments(arguments)
    spark_settings.check(options, spark_settings.stated(options))
    assert not options.unused
    return options


@pytest.mark.parametrize("command", [SERVER["args"], shlex.split(SERVICES["server-0"]["command"])])
def test_a_servers_command_parses(command, monkeypatch):
    parse = Arguments.parse_args
    monkeypatch.setattr(Arguments, "parse_args", lambda *given: sys.exit(parse(*given).port))
    with pytest.raises(SystemExit, match="7100"):
        cli.run(command[1:])


def test_the_compose_job_names_its_services():
    options = job_options(shlex.split(SERVICES["job"]["command"])[3:])
    assert options.addresses == tuple(f"{name}:7100" for name in SERVICES if "server" in name)
    assert options.spark["spark.master"] in SERVICES["worker"]["command"]
    cores = int(re.search(r"--cores (\d+)", SERVICES["worker"]["command"])[1])
    assert options.workers <= cores * SERVICES["worker"]["deploy"]["replicas"]


def test_the_kubernetes_job_names_its_servers():
    options, servers = job_options(DRIVER["args"][2:]), OBJECTS["StatefulSet"]
    name, service = servers["metadata"]["name"], OBJECTS["Service"]["metadata"]["name"]
    port = next(entry["containerPort"] for entry in SERVER["ports"] if entry["name"] == "grpc")
    for probe in ("readinessProbe", "livenessProbe"):  # They cannot speak TLS.
        assert f"--health-port={SERVER[probe]['grpc']['port']}" in SERVER["args"]
    pods = range(servers["spec"]["replicas"])
    assert options.addresses == tuple(f"{name}-{pod}.{service}:{port}" for pod in pods)
    scraped = servers["spec"]["template"]["metadata"]["annotations"]["prometheus.io/port"]
    assert {f"--port={port}", f"--metrics-port={scraped}"} <= set(SERVER["args"])
    used = set(re.findall(r"\$\((\w+)\)", " ".join(DRIVER["args"])))
    assert used == {variable["name"] for variable in DRIVER["env"]} - {"SHARDFM_TOKEN"}


def test_every_image_is_this_version():
    text = "".join(path.read_text() for path in DEPLOY.rglob("*.yaml"))
    assert set(re.findall(r"image[:=] ?(\S+)", text)) == {f"shardfm:{version('shardfm')}"}


def test_the_yarn_script_hands_its_arguments_to_the_application(tmp_path):
    (tmp_path / "spark-submit").write_text('#!/bin/sh\nprintf "%s\\n" "$@"\n')
    (tmp_path / "spark-submit").chmod(0o755)
    job = ["train", "-Dangel.job.name=two words"]
    variables = {"PATH": f"{tmp_path}:{os.environ['PATH']}", "QUEUE": "ads"}
    passed = subprocess.check_output([DEPLOY / "yarn.sh", "a.tgz", *job], env=variables, text=True)
    assert passed.splitlines()[-3:] == [str(DEPLOY / "submit.py"), *job]
    assert {"ads", "a.tgz#environment"} <= set(passed.splitlines())


@pytest.mark.parametrize("command", ["yarn.sh", "standalone-spark.sh 0", "standalone-spark.sh -h"])
def test_a_script_explains_its_usage(command):
    name, *arguments = command.split()
    done = subprocess.run([DEPLOY / name, *arguments], capture_output=True, text=True)
    assert (done.returncode, done.stderr[:6]) == (2, "Usage:")
