"""Make the series into commits in a work tree."""

from torchquilt.author import WorkTree, work_folder
from torchquilt.cli.options import Call, Parser
from torchquilt.system import lock_name


def add_options(sub: Parser) -> None:
    sub.release()


def run(args: Call) -> None:
    series, release = args.series, args.chosen_release()
    with lock_name(root := work_folder(series, release)):
        WorkTree(args.cache, release, root).edit(series)
    print(root)
