"""`shardfm export`."""

from collections.abc import Sequence
from contextlib import nullcontext

from shardfm.driver.commands.arguments import Arguments
from shardfm.driver.streams import print_message


def _parser() -> Arguments:
    parser = Arguments(
        "shardfm export",
        description="Write a model for serving. By default that is a slim model: "
        "a model folder with no optimizer state and no rows of zeros.",
        allow_abbrev=False,
    )
    parser.add_argument("model", metavar="MODEL", help="a model's folder")
    parser.add_argument("out", metavar="OUT", help="a file for ONNX or a delta, else a folder")
    kind = parser.add_mutually_exclusive_group()
    kind.add_argument(
        "--format",
        choices=("slim", "parquet", "onnx", "angel"),
        help="by default onnx or parquet if OUT has that extension, else slim",
    )
    kind.add_argument("--since", metavar="OLD", help="write the delta from OLD to MODEL")
    kind.add_argument(
        "--apply",
        metavar="DELTA",
        nargs="+",
        action="extend",
        help="write the slim model that these deltas, in order, make of MODEL",
    )
    parser.add_argument(
        "--float16", action="store_true", help="halve the keys' weights (slim, delta and ONNX)"
    )
    parser.add_argument("--replace", action="store_true", help="replace an earlier export at OUT")
    return parser


def main(arguments: Sequence[str]) -> None:
    parser = _parser()
    given = parser.parse_args(arguments)
    if "" in (given.model, given.out, given.since, *(given.apply or ())):
        parser.error("a path is empty")
    by_name = [name for name in ("onnx", "parquet") if given.out.lower().endswith(f".{name}")]
    kind = "delta" if given.since else "slim" if given.apply else given.format
    kind = kind or (by_name[0] if by_name else "slim")
    if given.float16 and given.apply:
        parser.error("--apply takes its precision from the deltas: leave out --float16")
    if given.float16 and kind in ("parquet", "angel"):
        parser.error(f"--float16 does not apply to --format {kind}")

    from shardfm.core.modelfile.manifest import lease_model
    from shardfm.core.storage import Location
    from shardfm.driver.export import run

    common = Location.of(given.model), Location.of(given.out), given.replace
    with (
        lease_model(common[0]),
        lease_model(Location.of(given.since)) if given.since else nullcontext(),
    ):
        if kind == "slim":
            said = run.slim(
                *common, given.float16, [Location.of(path) for path in given.apply or ()]
            )
        elif kind == "delta":
            said = run.delta(*common, given.float16, Location.of(given.since))
        elif kind == "onnx":
            said = run.onnx(*common, given.float16)
        else:
            said = run.parquet(*common) if kind == "parquet" else run.angel(*common)
    print_message(said)
