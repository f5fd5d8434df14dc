"""Options for what a job asks of Spark and of its resource manager."""

from dataclasses import dataclass

from shardfm.driver.options import kinds
from shardfm.driver.options.entry import option
from shardfm.driver.options.kinds import choice, text, whole

# The starts of Angel's open-ended keys for pods, and of Spark's for the same.
_FAMILIES = {
    f"angel.kubernetes.{angel}.{family}.": f"spark.kubernetes.{spark}.{family}."
    for angel, spark in (("master", "driver"), ("executor", "executor"))
    for family in ("label", "annotation", "secrets", "secretKeyRef", "volumes")
} | {
    "angel.kubernetes.masterEnv.": "spark.kubernetes.driverEnv.",
    "angel.kubernetes.executorEnv.": "spark.executorEnv.",
}


def spark_key(key: str) -> str | None:
    """The name under which a key goes straight to Spark, if it does."""
    for angel, spark in _FAMILIES.items():
        if key.startswith(angel):
            return spark + key.removeprefix(angel)
    return key if key.startswith("spark.") else None


# fmt: off
@dataclass(frozen=True)
class SubmissionOptions:
    deploy_mode: str | None = option("angel.deploy.mode", choice("local", "yarn", "kubernetes"),
        None, "LOCAL, YARN or KUBERNETES",
        otherwise="LOCAL unless spark.master is given")
    worker_memory_gb: float = option("angel.worker.memory.gb", kinds.positive, 2.0,
        "a worker's Python process; on Spark, part of the executor's overhead",
        aliases={"angel.worker.memory.mb": kinds.megabytes_as_gb})
    server_memory_gb: float | None = option("angel.ps.memory.gb", kinds.positive, None,
        "the limit of a server's tables; on Spark, part of the executor's overhead",
        otherwise="80% of the machine; 4 on YARN and Kubernetes",
        aliases={"angel.ps.memory.mb": kinds.megabytes_as_gb})
    worker_cores: int = option("angel.worker.cpu.vcores", whole(1, 1000), 1,
        "cores for a worker group on Spark, shared by its angel.worker.task.number workers")
    server_cores: int = option("angel.ps.cpu.vcores", whole(1, 1000), 1,
        "cores for a server on Spark, where every task gets the larger of the two shares")
    python_archive: str | None = option("shardfm.python.archive", text, None,
        "a Python environment for the executors, from `shardfm pack` or conda-pack",
        otherwise="they have shardfm installed")
    queue: str | None = option("queue", text, None, "the YARN queue")
    keytab: str | None = option("angel.kerberos.keytab", text, None,
        "the keytab file that Spark logs in with")
    principal: str | None = option("angel.kerberos.principal", text, None,
        "the principal in that keytab")
    kubernetes_master: str | None = option("angel.kubernetes.master", text, None,
        "the API server's URL, for angel.deploy.mode=KUBERNETES")
    namespace: str | None = option("angel.kubernetes.namespace", text, None,
        "the namespace of the executors' pods")
    service_account: str | None = option("angel.kubernetes.serviceaccount", text, None,
        "their service account")
    image: str | None = option("angel.kubernetes.container.image", text, None,
        "their image, as deploy/Dockerfile builds it")
    pull_policy: str | None = option("angel.kubernetes.container.image.pullPolicy", text, None,
        "when that image is pulled: Always, IfNotPresent or Never")
    slot_wait_ms: int = option("shardfm.spark.slots.wait.ms", whole(0), 30_000,
        "how long to wait for enough executors, and for a worker or server to start",
        otherwise="30000, after up to 5 minutes on YARN and Kubernetes")
# fmt: on
