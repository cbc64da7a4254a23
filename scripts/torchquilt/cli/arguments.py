"""The commands and their options."""

import argparse
import os
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path

from torchquilt.building.clone import UPSTREAM
from torchquilt.cli import build, maintain, submit, suite, use, values
from torchquilt.series import default_folder
from torchquilt.suite import compare
from torchquilt.testrun import DEFAULT_TIMEOUT

_TARGET = "a git checkout of PyTorch, a source tree, an environment's folder or its Python"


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

    sub = add("build", build.build, "default: that of CHECKOUT, or the default one")
    sub.add_argument(
        "checkout",
        nargs="?",
        type=Path,
        metavar="CHECKOUT",
        help="PyTorch's sources (default: a clone of the recorded commit, in ./pytorch-R)",
    )
    device = sub.add_mutually_exclusive_group()
    device.add_argument(
        "--cuda", action="store_true", default=None, help="the default, where there is a toolkit"
    )
    device.add_argument(
        "--cpu", dest="cuda", action="store_false", default=None, help="with gloo, and no CUDA"
    )
    sub.add_argument(
        "--arch", type=values.architectures, default=[], metavar="LIST", help="such as 8.0,9.0+PTX"
    )
    sub.add_argument("--nccl", choices=["bundled", "system"], help="default: bundled")
    sub.add_argument("--jobs", type=values.count, metavar="N", help="default: by cores and memory")
    sub.add_argument("--quick", action="store_true", help="unoptimised, and without extras")
    sub.add_argument("--python", metavar="PYTHON", help="a version or a path (default: this one)")
    sub.add_argument("--out", type=Path, default=Path("dist"), metavar="DIR", help="default: dist")
    sub.add_argument("--disk", type=float, metavar="GB", help="the space that the build needs")
    sub.add_argument("--upstream", default=UPSTREAM, metavar="URL", help="where to clone from")
    sub.add_argument("--check", action="store_true", help="see whether it could start, and stop")
    sub.add_argument(
        "--force", action="store_true", help="go on despite edits, or a build of your own"
    )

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
    sub.add_argument("--green-only", action="store_true", help="one run, with the whole series")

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
    sub.add_argument("--shard", type=values.shard, default=(1, 1), metavar="I/N", help="from 1")
    sub.add_argument(
        "--timeout",
        type=values.seconds,
        default=compare.DEFAULT_TIMEOUT,
        metavar="SECONDS",
        help="for one test (default: %(default)s)",
    )
    sub.add_argument(
        "--jobs", type=values.count, metavar="N", help="files at once (default: by cores)"
    )
    sub.add_argument("--quick", action="store_true", help="run stock only where patched fails")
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

    sub = add("submit", submit.submit)
    sub.add_argument("checkout", type=Path, metavar="CHECKOUT", help="a git clone of PyTorch")
    sub.add_argument("--only", nargs="+", metavar="NAME", help="these patches and their needs")
    action = sub.add_mutually_exclusive_group()
    action.add_argument("--send", action="store_true", help="open and update the pull requests")
    action.add_argument(
        "--pull", action="store_true", help="bring review's changes into patches/; send nothing"
    )
    action.add_argument(
        "--branches", action="store_true", help="a plain branch per independent patch, for a fork"
    )
    sub.add_argument(
        "--force",
        action="store_true",
        help="overwrite a newer pull request; with --pull, overwrite our own changes with it",
    )
    sub.add_argument(
        "--no-rebase", action="store_true", help="stay on the commit of main that is recorded"
    )
    sub.add_argument("--remote", metavar="NAME", help="upstream's (default: ghstack's, or origin)")

    sub = add("cache", use.show_cache, "with --free: only this release")
    sub.add_argument("--free", action="store_true", help="remove what the cache holds")
    return top
