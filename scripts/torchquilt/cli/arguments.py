"""The commands and their options."""

import argparse
import os
import re
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from torchquilt.cli import maintain, suite, use
from torchquilt.series import default_folder
from torchquilt.suite import compare
from torchquilt.testrun import DEFAULT_TIMEOUT

_TARGET = "a git checkout of PyTorch, a source tree, an environment's folder or its Python"


def _count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def _seconds(text: str) -> float:
    if not re.fullmatch(r"\d*\.?\d+", text) or not float(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")
    return float(text)


def _shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r" *(\d+) */ *(\d+) *", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is not I/N with I from 1 to N, such as 1/4")
    return int(match[1]), int(match[2])


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="torchquilt",
        description="Carry a series of patches to PyTorch's DTensor, FSDP and DDP.",
    )
    top.add_argument("--version", action="version", version=f"torchquilt {version('torchquilt')}")
    top.add_argument(
        "--patches",
        type=Path,
        metavar="DIR",
        default=os.environ.get("TORCHQUILT_PATCHES") or default_folder(),
        help="the series to use (default: $TORCHQUILT_PATCHES, or the one that came with the tool)",
    )
    commands = top.add_subparsers(metavar="COMMAND", required=True)

    def add(
        name: str, function: Callable[..., int | None], release: str | None = None
    ) -> argparse.ArgumentParser:
        sub = commands.add_parser(name, help=function.__doc__, description=function.__doc__)
        sub.set_defaults(command=function)
        if release:
            sub.add_argument("--release", metavar="R", help=release)
        return sub

    def add_wheel(sub: argparse.ArgumentParser) -> None:
        sub.add_argument(
            "--from",
            dest="wheel",
            type=Path,
            metavar="FILE",
            help="a torch wheel, in place of the official one",
        )

    def add_timeout(sub: argparse.ArgumentParser) -> None:
        text = "for one run of a patch's tests (default: %(default)s)"
        sub.add_argument(
            "--timeout", type=float, default=DEFAULT_TIMEOUT, metavar="SECONDS", help=text
        )

    which = "the torch release (default: the one that releases.toml names)"

    sub = add("list", use.list_patches, "only the patches that this release gets")
    form = sub.add_mutually_exclusive_group()
    form.add_argument("--json", action="store_true", help="as JSON")
    form.add_argument("--table", action="store_true", help="patches by release, in Markdown")

    sub = add("apply", use.apply, "use this release's patches, whatever the target calls itself")
    sub.add_argument("target", metavar="TARGET", help=_TARGET)
    sub.add_argument("--only", nargs="+", metavar="NAME", help="these patches and their needs")
    sub.add_argument("--check", action="store_true", help="see whether it would work, and stop")
    sub.add_argument("--force", action="store_true", help="go on although files were edited")

    sub = add("revert", use.revert)
    sub.add_argument("target", metavar="TARGET", help=_TARGET)
    sub.add_argument("--force", action="store_true", help="go on although files were edited")

    add("status", use.status).add_argument(
        "target", metavar="TARGET", help=f"{_TARGET}, or a wheel"
    )

    sub = add("wheel", use.wheel, which)
    add_wheel(sub)
    sub.add_argument("--python", metavar="X.Y", help="the wheel's Python (default: this one)")
    sub.add_argument("--out", type=Path, default=Path("dist"), metavar="DIR", help="default: dist")

    sub = add("run", use.run, which)
    add_wheel(sub)
    sub.add_argument("--stock", action="store_true", help="without the patches")
    sub.add_argument("words", nargs=argparse.REMAINDER, metavar="-- CMD...")

    sub = add("verify", maintain.verify, f"{which}, or 'all'")
    sub.add_argument("names", nargs="*", metavar="NAME", help="default: every patch and guard")
    add_wheel(sub)
    add_timeout(sub)
    sub.add_argument("--fresh", action="store_true", help="do not reuse remembered results")
    sub.add_argument("--free", action="store_true", help="free each release's cache afterwards")

    sub = add("suite", suite.suite, "default: that of --from, or of CHECKOUT, or the default one")
    sub.add_argument(
        "checkout",
        nargs="?",
        type=Path,
        metavar="CHECKOUT",
        help="take the tests from here (default: from the recorded source archive)",
    )
    add_wheel(sub)
    sub.add_argument(
        "--only",
        nargs="+",
        default=[],
        metavar="WHAT",
        help="an area, or a part of a file's path; after :: a part of a test's name",
    )
    sub.add_argument("--shard", type=_shard, default=(1, 1), metavar="I/N", help="from 1")
    sub.add_argument(
        "--timeout",
        type=_seconds,
        default=compare.DEFAULT_TIMEOUT,
        metavar="SECONDS",
        help="for one test (default: %(default)s)",
    )
    sub.add_argument("--jobs", type=_count, metavar="N", help="files at once (default: by cores)")
    sub.add_argument("--spawn", action="store_true", help="start ranks afresh, as with GPUs: slow")
    sub.add_argument("--fresh", action="store_true", help="do not reuse remembered results")
    sub.add_argument("--junit", type=Path, metavar="FILE", help="write a JUnit report")
    sub.add_argument("--verbose", action="store_true", help="list every test")

    add("edit", maintain.edit, which)

    sub = add("export", maintain.export, which)
    sub.add_argument("--check", action="store_true", help="write nothing; fail if it would")
    sub.add_argument(
        "--reviewed",
        nargs="+",
        default=[],
        metavar="NAME",
        help="these ports are up to date as they are",
    )

    sub = add("port", maintain.port)
    sub.add_argument("to", metavar="RELEASE", help="a version of torch, or a git checkout")
    sub.add_argument("names", nargs="*", metavar="NAME", help="reconsider only these patches")
    sub.add_argument(
        "--skip",
        nargs="+",
        default=[],
        metavar="NAME",
        help="these patches are not applicable there",
    )
    add_wheel(sub)
    add_timeout(sub)

    add("check", maintain.check)

    sub = add("cache", use.show_cache, "with --free: only this release")
    sub.add_argument("--free", action="store_true", help="remove what the cache holds")
    return top
