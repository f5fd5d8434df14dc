import itertools
import os
import sys
from contextlib import ExitStack

import pytest

os.environ["SPARK_LOCAL_IP"] = "127.0.0.1"
os.environ["PYSPARK_PYTHON"] = sys.executable
os.environ.setdefault("GRPC_VERBOSITY", "NONE")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Test JVMs are short-lived, so the optimizing JIT compiler costs more CPU time than it saves.
os.environ.setdefault("JDK_JAVA_OPTIONS", "-XX:TieredStopAtLevel=1 -XX:+UseSerialGC")
pytest.register_assert_rewrite("support")

from pyarrow.fs import S3FileSystem  # noqa: E402
from support import TOKEN, Workspace, click_lines, grpc_server  # noqa: E402

_BUCKETS = itertools.count()


def pytest_collection_modifyitems(items):
    """Run files with Spark tests first, then slow ones, so that the workers finish together."""
    spark_paths = {item.path for item in items if item.get_closest_marker("spark")}
    items.sort(key=lambda item: (item.path not in spark_paths, not item.get_closest_marker("slow")))


@pytest.fixture(autouse=True)
def _isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("SHARDFM_TOKEN", TOKEN)
    # spark-submit sets this, and it selects Spark mode.
    monkeypatch.delenv("PYSPARK_GATEWAY_PORT", raising=False)


@pytest.fixture
def work(tmp_path):
    return Workspace(tmp_path)


@pytest.fixture(scope="session")
def clicks(tmp_path_factory):
    """A libsvm file of 3,000 rows. Tests must not change it."""
    return Workspace(tmp_path_factory.mktemp("clicks")).write(click_lines(3000))


@pytest.fixture
def servers(tmp_path):
    """Call it to start gRPC servers. It gives a value for shardfm.ps.addresses."""
    with ExitStack() as stack:
        yield lambda count: ",".join(
            stack.enter_context(grpc_server(tmp_path)) for _ in range(count)
        )


@pytest.fixture(scope="session")
def s3_environment():
    """Starts an S3 server on loopback, and gives the variables that keep clients to it."""
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
    variables = {
        "AWS_ENDPOINT_URL": endpoint,
        "AWS_ENDPOINT_URL_S3": endpoint,
        "AWS_ACCESS_KEY_ID": "testing",
        "AWS_SECRET_ACCESS_KEY": "testing",
        "AWS_REGION": "us-east-1",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    with pytest.MonkeyPatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(name, value)
        yield variables
    server.stop()


@pytest.fixture
def bucket(s3_environment):
    """The URI of a new, empty bucket."""
    name = f"clicks-{next(_BUCKETS)}"
    endpoint = s3_environment["AWS_ENDPOINT_URL"]
    S3FileSystem(endpoint_override=endpoint, allow_bucket_creation=True).create_dir(name)
    return f"s3://{name}"
