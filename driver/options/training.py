"""Options for epochs, batches and optimizers."""

from dataclasses import dataclass

from shardfm.driver.options import kinds
from shardfm.driver.options.entry import also, option
from shardfm.driver.options.kinds import choice, flag, whole

PARTS = ("linear", "bias", "embedding", "dense", "attention")
SCHEDULES = ("standarddecay", "warmrestarts", "correctiondecay", "constantlearningrate")
MOST_IDLE_RUNS = 1000
OPTIMIZERS = ("adagrad", "ftrl", "adam", "momentum", "sgd")


# fmt: off
@dataclass(frozen=True)
class TrainingOptions:
    epochs: int = option("ml.epoch.num", whole(1, 1_000_000), 10,
        "the most passes over the data", otherwise="10; for inctrain on new data, 1", common=True)
    patience: int = option("ml.early.stop.patience", whole(0), 2,
        "stop after this many epochs with no better validation figure; 0 runs them all. "
        "Either way the best epoch is saved")
    stop_metric: str = option("ml.early.stop.metric", choice("loss", "auc", "gauc"), "loss",
        "the validation figure that says which epoch is best: loss, auc or gauc")
    plateau_factor: float = option("ml.learn.plateau.factor", kinds.share, 1.0,
        "multiplies every rate when that figure stops improving")
    plateau_patience: int = option("ml.learn.plateau.patience", whole(1), 1,
        "the epochs with no better figure before each such cut")
    idle_runs: int = option("ml.evict.idle.runs", whole(0, MOST_IDLE_RUNS), 0,
        "forget a key that the last N runs on new data have not seen, this one included",
        otherwise="the model's, else 0 for never")
    idle_rows: int = option("ml.evict.idle.rows", whole(0, 2**62), 0,
        "forget a key that the last N training rows have not had",
        otherwise="the model's, else 0 for never")
    frozen: tuple[str, ...] = option("ml.freeze", kinds.several(choice(*PARTS)), (),
        f"parts that keep their first weights: any of {', '.join(PARTS)}")
    batch_rows: int | None = option("ml.batch.size", whole(1, 2**31), None,
        "the ceiling of rows per update, over all workers",
        otherwise="8,192 a worker (up to 16,384 with under 4), and at most 1/32 of the rows")
    updates_per_epoch: int | None = option("ml.num.update.per.epoch", whole(1, 2**31), None,
        "sets that ceiling to the training rows over this number, unless ml.batch.size is given")
    seed: int = option("ml.seed", whole(0), 0, "fixes shuffling, sampling and first values")
    linear_optimizer: str | None = option("ml.inputlayer.optimizer", choice(*OPTIMIZERS), None,
        f"for linear weights and the bias: {', '.join(OPTIMIZERS)}", otherwise="adagrad",
        aliases=also("ml.sparseinputlayer.optimizer", "ml.denseinputlayer.optimizer"), common=True)
    embedding_optimizer: str | None = option("ml.embedding.optimizer", choice(*OPTIMIZERS), None,
        "the same choice, for embeddings", otherwise="adagrad", common=True)
    dense_optimizer: str | None = option("ml.fclayer.optimizer", choice(*OPTIMIZERS), None,
        "the same choice, for dense layers and attention", otherwise="adam")
    rate: float | None = option("ml.learn.rate", kinds.positive, None,
        "the learning rate of linear weights and embeddings", otherwise="each optimizer's own",
        common=True)
    linear_rate: float | None = option("ml.inputlayer.learn.rate", kinds.positive, None,
        "the rate for linear weights and the bias alone")
    embedding_rate: float | None = option("ml.embedding.learn.rate", kinds.positive, None,
        "the rate for embeddings alone")
    dense_rate: float | None = option("ml.fclayer.learn.rate", kinds.positive, None,
        "the rate for dense layers and attention", otherwise="each optimizer's own")
    decay: float = option("ml.learn.decay", kinds.non_negative, 0.0,
        "rate / sqrt(1 + decay * epoch), from epoch 0, and no lower than a fifth of the rate",
        aliases=also("ml.opt.decay.alpha"))
    rate_schedule: str = option("ml.opt.decay.class.name", choice(*SCHEDULES), "standarddecay",
        "StandardDecay (as above), WarmRestarts, CorrectionDecay or ConstantLearningRate")
    decay_beta: float = option("ml.opt.decay.beta", kinds.fraction, 0.001,
        "CorrectionDecay's beta")
    restart_period: int = option("ml.opt.decay.intervals", whole(1, 2**31), 100,
        "the length of WarmRestarts' first period", aliases=also("ml.decay.intervals"))
    decay_by_step: bool = option("ml.opt.decay.on.batch", flag, False,
        "the schedule counts updates instead of epochs")
    l1: float = option("ml.reg.l1", kinds.non_negative, 0.0,
        "L1 for each occurrence of a key; under FTRL, the paper's lambda 1",
        aliases=also("ml.lr.reg.l1", "ml.ftrl.lambda1"))
    l2: float = option("ml.reg.l2", kinds.non_negative, 0.0,
        "L2 for each occurrence of a key; under FTRL, the paper's lambda 2",
        otherwise="0; for ffm, 200 / the rows, up to 0.002",
        aliases=also("ml.lr.reg.l2", "ml.svm.reg.l2", "ml.ftrl.lambda2"))
    dense_l2: float = option("ml.fclayer.reg.l2", kinds.non_negative, 0.0,
        "L2 on the weights of dense layers, for each row")
    attention_l2: float = option("ml.afm.attention.l2", kinds.non_negative, 0.0,
        "the same for afm's attention matrix")
    weight_decay: float | None = option("ml.embedding.weight.decay", kinds.fraction, None,
        "the share that every embedding loses at every step, whether or not its key occurs",
        otherwise="0.3 / the steps of an epoch, up to 0.01; 0 for fm and ffm, and for inctrain on "
        "new data")
    momentum: float = option("ml.opt.momentum.momentum", kinds.fraction, 0.9,
        "the share of its velocity that a row keeps")
    adam_beta: float = option("ml.opt.adam.beta", kinds.fraction, 0.9, "Adam's beta 1")
    adam_gamma: float = option("ml.opt.adam.gamma", kinds.fraction, 0.95,
        "Adam's beta 2; short, because the mean gradient shrinks as the batch grows")
    ftrl_alpha: float | None = option("ml.opt.ftrl.alpha", kinds.positive, None,
        "FTRL's rate, in place of ml.learn.rate", aliases=also("ml.ftrl.alpha"))
    ftrl_beta: float = option("ml.opt.ftrl.beta", kinds.positive, 1.0, "FTRL's beta",
        aliases=also("ml.ftrl.beta"))
    adagrad_start: float = option("ml.opt.adagrad.initial", kinds.positive, 1.0,
        "what AdaGrad's sum of squares starts from")
# fmt: on
