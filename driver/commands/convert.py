"""`shardfm convert`."""

from collections.abc import Sequence

from shardfm.core.errors import ShardfmError
from shardfm.driver.commands.arguments import Arguments
from shardfm.driver.options.model import LOSSES
from shardfm.driver.options.table import Options


def main(arguments: Sequence[str]) -> None:
    parser = Arguments(
        "shardfm convert", description="Turn an LR or FM in Angel's text into a model of ours."
    )
    parser.add_argument("source", metavar="FROM", help="the folder that Angel saved")
    parser.add_argument("target", metavar="TO", help="the folder for the new model")
    parser.add_argument(
        "--data-type",
        choices=("libsvm", "dummy", "dense", "libffm"),
        help="of the files that it will read; by default as in graph.json, else libsvm",
    )
    parser.add_argument("--loss", choices=LOSSES, help="by default as in graph.json, else logistic")
    parser.add_argument("--replace", action="store_true", help="replace a model that is in TO")
    given = parser.parse_args(arguments)

    from shardfm.core.storage import Location
    from shardfm.driver import outputs
    from shardfm.driver.angel.text_import import import_text, is_text_model

    source, target = Location.of(given.source), Location.of(given.target)
    if not is_text_model(source):
        raise ShardfmError(f"{source} is not one of Angel's text models")
    replaceable = outputs.check_model_folder(target, given.replace, "TO", "--replace")
    with outputs.new_model_version(target) as version:
        saved = import_text(source, version, Options(loss=given.loss), given.data_type)
        outputs.publish_model(saved, replaceable)
    model, data = saved.manifest.model, saved.manifest.data
    print(f"Saved {model.name}, with the {model.loss} loss, for {data.type} ids, to {target}")
