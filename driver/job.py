"""One job, from its options to its output."""

from contextlib import nullcontext

from shardfm.core.metrics import Metrics
from shardfm.core.modelfile.manifest import lease_model
from shardfm.core.storage import Location
from shardfm.driver.angel.network_file import with_network_file
from shardfm.driver.angel.text_start import converted_start
from shardfm.driver.console import Console
from shardfm.driver.options.table import Options
from shardfm.driver.scoring import evaluate, predict
from shardfm.driver.training.action import train


def run_job(options: Options) -> Metrics:
    """Returns the metrics of the saved epoch or of the evaluation; none for predictions."""
    options = with_network_file(options)
    console = Console(options)
    if options.unused:
        console.note(f"Unused here: {', '.join(options.unused)}")
    for remark in options.remarks:
        console.note(remark)
    action = {"train": train, "inctrain": train, "predict": predict, "evaluate": evaluate}
    model_path = options.load_path or options.pretrain_path
    with (
        lease_model(Location.of(model_path)) if model_path else nullcontext(),
        converted_start(options, console.note) as options,
    ):
        metrics = action[options.action](options, console)
    console.check_results_printed()
    return metrics
