"""Options for what a job does, and its paths."""

from dataclasses import dataclass

from shardfm.driver.options.entry import also, option
from shardfm.driver.options.kinds import choice, flag, text

ACTIONS = ("train", "inctrain", "predict", "evaluate")


# fmt: off
@dataclass(frozen=True)
class JobOptions:
    action: str = option("action.type", choice(*ACTIONS), "train",
        "train, inctrain (go on from a saved model), predict or evaluate")
    job_name: str = option("angel.job.name", text, "shardfm",
        "names the Spark application and the default model folder")
    train_path: str | None = option("angel.train.data.path", text, None,
        "training data: a file, folder, glob or comma list", common=True)
    validate_path: str | None = option("angel.validate.data.path", text, None,
        "validation data, and what evaluate reads", common=True)
    predict_path: str | None = option("angel.predict.data.path", text, None,
        "the data to predict", common=True)
    save_path: str | None = option("angel.save.model.path", text, None,
        "the folder for the new model", otherwise="models/<job name>", common=True)
    load_path: str | None = option("angel.load.model.path", text, None,
        "the model to score with, or to go on training", common=True)
    pretrain_path: str | None = option("ml.pretrain.model.path", text, None,
        "a trained fm, whose embeddings, linear weights and bias start the new model's")
    predict_out_path: str | None = option("angel.predict.out.path", text, None,
        "the folder for predictions", common=True)
    predict_format: str = option("shardfm.predict.format", choice("text", "parquet"), "text",
        "the files of predictions: text or parquet")
    log_path: str | None = option("angel.log.path", text, None,
        "a folder whose file `log` gains each line of metrics")
    replace_output: bool = option("angel.output.path.deleteonexist", flag, False,
        "replace an earlier model or predictions, once the new ones are complete")
    output_format: str = option("shardfm.output.format", choice("text", "json"), "text",
        "how metrics are printed; `--json` is short for json")
    quiet: bool = option("shardfm.quiet", flag, False,
        "print no notes, progress or metrics; errors and the log remain")
    options_file: str | None = option("angel.app.config.file", text, None,
        "a file of key=value lines, or Hadoop XML; the command line wins over it",
        aliases=also("options"))
# fmt: on
