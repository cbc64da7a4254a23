"""Show the series."""

import json

from torchquilt.cli.options import Call, Parser
from torchquilt.series import listing


def add_options(sub: Parser) -> None:
    sub.release("only the patches that this release gets")
    sub.add_argument("names", nargs="*", metavar="NAME", help="only these patches or topics")
    form = sub.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="as JSON")
    form.add_argument("--table", action="store_true", help="patches by release, in Markdown")


def run(args: Call) -> None:
    series = args.series
    release = series.release(args.release) if args.release else None
    if args.json:
        print(json.dumps(listing.rows(series, release, args.names), indent=2))
    elif args.table:
        print(listing.as_table(series, args.names))
    else:
        print(listing.as_text(series, release, args.names))
