"""The predict and evaluate actions."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from msgspec.structs import replace

from shardfm.core import metrics
from shardfm.core.errors import OptionError, ShardfmError
from shardfm.core.features.faults import Faults
from shardfm.core.features.labels import prepare_labels
from shardfm.core.losses import LOSSES
from shardfm.core.metrics import Metrics
from shardfm.core.modelfile import manifest
from shardfm.core.profile import ColumnCounts
from shardfm.core.storage import Location
from shardfm.driver import outputs
from shardfm.driver.console import Console
from shardfm.driver.directory_output import DirectoryOutput
from shardfm.driver.inputs.opening import inputs_for, visible_files
from shardfm.driver.launchers.base import Launcher
from shardfm.driver.launchers.choice import launch
from shardfm.driver.model.choice import check_groups, model_spec
from shardfm.driver.options.table import Options, required
from shardfm.driver.prediction_output import PREDICTIONS, publish_parts
from shardfm.driver.profile_report import report_column_shares
from shardfm.worker.input.source import Source
from shardfm.worker.scoring import Scorer

_TASK_ROWS = 1 << 16
_MAX_TASKS = 256  # Each returns a histogram of up to 1.3 MB to the driver.


def check_first_tokens(options: Options, saved: manifest.Manifest, source: Source) -> None:
    """A dummy row without a label would lose its first id in silence."""
    told = options.given & {"has_label", "id_column"}
    if told or source.spec.type != "dummy" or not LOSSES[saved.model.loss].classifies:
        return
    tokens = source.read(0, 1000).rows.labels
    faults = Faults(len(tokens))
    prepare_labels(tokens, source.spec, True, faults)
    if faults.first:
        row = faults.first[0]
        raise ShardfmError(
            f"{source.where(row)}: {tokens[row]:g} is no label. If rows start with a feature, set "
            "ml.data.has.label=false; if with a name, set ml.data.id.col=0"
        )


@contextmanager
def _scoring(
    options: Options, console: Console, path_option: str, shared: Location | None = None
) -> Iterator[tuple[Launcher, Scorer]]:
    visible_files(options, path_option)
    saved = manifest.open_model(Location.of(required(options, "load_path")))
    model = model_spec(options, saved.manifest)
    if model.loss != saved.manifest.model.loss:
        raise OptionError(f"the loaded model has the {saved.manifest.model.loss} loss")
    saved = manifest.SavedModel(saved.folder, replace(saved.manifest, model=model))
    labels = "classes" if LOSSES[model.loss].classifies else "numbers"
    with (
        launch(options) as launcher,
        inputs_for(options, launcher, shared or saved.folder.parent, console.note) as inputs,
    ):
        manifest.verify(saved, launcher.spread)
        wanted = "unused" if options.action == "predict" else labels
        source = inputs.open(path_option, saved.manifest.data, wanted)
        if wanted == "unused":
            check_first_tokens(options, saved.manifest, source)
        yield launcher, Scorer(saved, source)


def _split_rows(source: Source) -> list[tuple[int, int]]:
    """The (first, stop) rows of each task."""
    row_count = len(source)
    size = max(_TASK_ROWS, source.grain, -(-row_count // _MAX_TASKS))
    return [(first, min(first + size, row_count)) for first in range(0, row_count, size)]


def _over_spans(
    launcher: Launcher, console: Console, scorer: Scorer, task: Callable[..., Any], *arguments: Any
) -> Iterator[Any]:
    """Yield each span's result, then report the columns' unseen and missing shares."""
    source, profile = scorer.source, scorer.saved.manifest.profile
    rows, total_counts = len(source), ColumnCounts.create_zeros(len(profile))
    spans = [(*span, *arguments) for span in _split_rows(source)]
    with console.progress("scoring", rows) as show:
        for span, (result, counts) in zip(spans, launcher.spread(task, spans), strict=True):
            show(span[1])
            total_counts += counts
            yield result
    report_column_shares(profile, total_counts, console.note)


def predict(options: Options, console: Console) -> Metrics:
    files = visible_files(options, "predict_path")
    folder = Location.of(required(options, "predict_out_path"))
    output = DirectoryOutput(folder, PREDICTIONS, options.replace_output)
    if any(folder.contains(file.location) for file in files):
        raise OptionError(f"angel.predict.out.path, {folder}, holds the data to predict")
    as_parquet = options.predict_format == "parquet"
    with (
        output.stage() as drafts,
        _scoring(options, console, "predict_path", drafts) as (launcher, scorer),
    ):
        rows = len(scorer.source)
        task = scorer.write_parquet if as_parquet else scorer.write_text
        with outputs.writing(folder):
            written = list(_over_spans(launcher, console, scorer, task, drafts))
        publish_parts(output, drafts, written, ".parquet" if as_parquet else ".txt")
    console.note(f"Wrote {rows:,} predictions to {folder}")
    return {}


def evaluate(options: Options, console: Console) -> Metrics:
    with _scoring(options, console, "validate_path") as (launcher, scorer):
        check_groups(options, scorer.saved.manifest.model, scorer.source.grouped, "validate_path")
        task_count = len(_split_rows(scorer.source))
        tally = metrics.merge(_over_spans(launcher, console, scorer, scorer.evaluate, task_count))
    if skipped := int(tally.sums["skipped"]):
        scorer.source.check_skipped(skipped)
        console.note(f"Skipped {skipped:,} bad row(s)")
    if not tally.sums["weight"]:
        raise ShardfmError("no row is left to evaluate: all are skipped or weigh 0")
    figures = {**tally.metrics(LOSSES[scorer.saved.manifest.model.loss]), "rows": tally.rows}
    console.result(figures)
    return figures
