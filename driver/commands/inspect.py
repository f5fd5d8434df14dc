"""`shardfm inspect`."""

import itertools
import json
import sys
from collections.abc import Sequence
from contextlib import nullcontext

from shardfm.driver.commands.arguments import Arguments

_ROWS = 10


def _parser() -> Arguments:
    parser = Arguments(
        "shardfm inspect",
        description="Show a model's size, its keys by field, its most important fields and pairs "
        "of fields, and its options. Or explain the scores of some rows.",
        allow_abbrev=False,
    )
    parser.add_argument("model", metavar="MODEL", help="a model's folder")
    rows = parser.add_mutually_exclusive_group()
    rows.add_argument(
        "--data", metavar="PATH", help="rows that tell keys' fields, and to measure importance on"
    )
    rows.add_argument(
        "--explain",
        metavar="PATH",
        help="split these rows' scores among their features, and show AFM's attention",
    )
    parser.add_argument(
        "--rows", metavar="N", type=int, help=f"how many rows to explain, 0 for all [{_ROWS}]"
    )
    parser.add_argument(
        "--top", metavar="N", type=int, default=10, help="how many pairs to show, 0 for all [10]"
    )
    parser.add_argument(
        "--verify", action="store_true", help="also check the optimizer state's checksums"
    )
    parser.add_argument("--json", action="store_true", help="print JSON, a line for each row")
    parser.add_argument(
        "-D",
        metavar="KEY=VALUE",
        dest="settings",
        action="append",
        default=[],
        help="an option for reading the rows, as predict takes it",
    )
    return parser


def main(arguments: Sequence[str]) -> None:
    parser = _parser()
    given = parser.parse_args(arguments)
    path, explains = given.data or given.explain, bool(given.explain)
    if "" in (given.model, given.data, given.explain):
        parser.error("a path is empty")
    if min(given.top, given.rows or 0) < 0:
        parser.error("--rows and --top take 0 or more")
    if given.rows is not None and not explains:
        parser.error("--rows needs --explain")
    if given.settings and not path:
        parser.error("-D options need --data or --explain")

    from shardfm.core.modelfile import manifest
    from shardfm.core.storage import Location
    from shardfm.driver.export.weights import open_checked
    from shardfm.driver.inspection import data, display, explanation, summary

    saved, top = open_checked(Location.of(given.model)), given.top or None
    if explains:
        explanation.check_explainable(saved)
    if given.verify:
        manifest.verify(saved)
    with data.opened(saved, path, given.settings) if path else nullcontext() as source:
        if source and explains:
            count = _ROWS if given.rows is None else given.rows or len(source)
            for row in itertools.islice(explanation.explain(saved, source, top), count):
                print(json.dumps(row) if given.json else display.explanation_text(row))
            if count < len(source):
                print(f"These are {count:,} of {len(source):,} rows: see --rows", file=sys.stderr)
        else:
            found = summary.summarise(saved, source, top) | {"verified": given.verify}
            print(json.dumps(found) if given.json else display.summary_text(found))
