"""Angel's class names, and its keys that mean nothing here."""

from collections.abc import Mapping
from fnmatch import fnmatchcase

from shardfm.core.errors import OptionError

# By the last part of the class name, in lower case: our model, and the loss that the class implies.
CLASSES = {
    "logisticregression": ("lr", "logistic"),
    "supportvectormachine": ("lr", "hinge"),
    "linearregression": ("lr", "squared"),
    "factorizationmachines": ("fm", None),
    "robustregression": ("lr", "huber"),
    "wideanddeep": ("widedeep", None),
    "neuralfactorizationmachines": ("nfm", None),
    "productneuralnetwork": ("pnn", None),
    "deepfm": ("deepfm", None),
    **dict.fromkeys(("graphmodel", "angelmodel", "network"), ("network", None)),
}

# Angel 1.x named the model by `angel.app.submit.class` alone.
RUNNERS = {
    "graphrunner": None,
    "lrrunner": "logisticregression",
    "ftrllrrunner": "logisticregression",
    "sparselrrunner": "logisticregression",
    "svmrunner": "supportvectormachine",
    "linearregrunner": "linearregression",
    "fmrunner": "factorizationmachines",
}

SOFTMAX = "softmax regression is not supported: a model here gives one score, for two classes"
MIXED_LR = "mixed logistic regression is not supported: try fm, which also learns beyond LR"
_REFUSED = {
    "softmaxregression": SOFTMAX,
    "mixedlogisticregression": MIXED_LR,
    "mlrrunner": MIXED_LR,
}

ADADELTA = "There is no AdaDelta here, so AdaGrad takes its place"
POSNEG_RATIO = (
    "ml.data.posneg.ratio is not applied, as it would skew the probabilities. "
    "ml.data.negative.sample.rate thins the negatives and corrects for that"
)

_UNUSED = """
    angel.am.* angel.*.java.opts angel.*.jvm.* angel.*.env angel.*.log.level angel.*.priority
    angel.*.heartbeat.* angel.netty.* angel.matrixtransfer.* angel.psagent.* angel.ps.ha.*
    angel.model.partitioner.* angel.job.jar angel.job.libjars angel.job.dir angel.job.cache.*
    angel.staging.dir angel.tmp.output.path.prefix angel.task.memory.storage.max.mb
    angel.task.memorystorage.max.gb angel.worker.thread.num angel.compress.bytes
    angel.*.cpu.vcores angel.kerberos.* angel.kubernetes.* mapred*
    ml.worker.thread.num ml.block.size ml.matrix.dot.use.parallel.executor
    ml.optimizer.json.provider ml.model.size ml.model.type ml.feature.num ml.minibatch.size
    ml.batch.sample.ratio ml.data.is.classification ml.data.use.shuffle ml.data.trans.label
    ml.opt.adagrad.beta ml.*.matrix.output.format text.format.filed.sep
    angel.ps.backup.matrices angel.save.model.epoch.trigger.enable
    angel.save.model.every.howmany.epochs angel.workergroup.failed.tolerate
    angel.task.error.tolerate ml.data.posneg.ratio ml.data.is.negy ml.opt.adadelta.* ml.opt.method
    ml.mlr.* ml.fm.reg.l[12].[wv] ml.fm.learn.type ml.lr.use.intercept
""".split()  # noqa: SIM905


def is_unused(key: str) -> bool:
    return any(fnmatchcase(key, pattern) for pattern in _UNUSED)


def short_name(class_name: str) -> str:
    name = class_name.rpartition(".")[2].lower()
    if name in _REFUSED:
        raise OptionError(f"{class_name}: {_REFUSED[name]}")
    return name


def remarks(pairs: Mapping[str, str]) -> tuple[str, ...]:
    """What to tell a user whose options ask for something of Angel's that is done otherwise."""
    said = [ADADELTA] if any(is_adadelta(*pair) for pair in pairs.items()) else []
    if not pairs.get("ml.data.posneg.ratio", "-1").startswith("-"):
        said.append(POSNEG_RATIO)
    return tuple(said)


def is_adadelta(key: str, value: str) -> bool:
    return key.endswith(".optimizer") and value.lower() == "adadelta"
