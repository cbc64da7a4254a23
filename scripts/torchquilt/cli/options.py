"""What commands share: their options, the cache and the series."""

import argparse
import re
from collections.abc import Callable
from functools import cached_property
from pathlib import Path

from torchquilt.apply import check_wheel
from torchquilt.prove import Environments
from torchquilt.series import Release, Series, load_series
from torchquilt.system import Cache, lock_folder, transaction

TARGET = "a git checkout of PyTorch, a source tree, an environment's folder or its Python"
WHICH = "the torch release (default: the one that releases.toml names)"


class Parser(argparse.ArgumentParser):
    def flag(self, name: str, text: str) -> None:
        self.add_argument(name, action="store_true", help=text)

    def words(self, name: str, text: str, metavar: str = "NAME") -> None:
        self.add_argument(name, nargs="+", default=[], metavar=metavar, help=text)

    def checkout(self, text: str, nargs: str | None = "?") -> None:
        self.add_argument("checkout", nargs=nargs, type=absolute, metavar="CHECKOUT", help=text)

    def release(self, text: str = WHICH) -> None:
        self.add_argument("--release", metavar="R", help=text)

    def wheel(self) -> None:
        text = "a torch wheel, in place of the official one"
        self.add_argument("--from", dest="wheel", type=Path, metavar="FILE", help=text)

    def only(self) -> None:
        text = "these patches or topics, and what they need"
        self.add_argument("--only", nargs="+", metavar="NAME", help=text)

    def jobs(self, text: str = "files at once (default: by cores)") -> None:
        self.add_argument("--jobs", type=count, metavar="N", help=text)

    def timeout(self, default: int, scope: str, kind: Callable[[str], float] = float) -> None:
        text = f"for one {scope} (default: {default})"
        self.add_argument("--timeout", type=kind, default=default, metavar="SECONDS", help=text)


class Call(argparse.Namespace):
    """One call of a command, with an attribute for each of its options."""

    cache: Cache
    wheel: Path | None = None

    @cached_property
    def series(self) -> Series:
        folder = self.patches.resolve()
        if (folder / transaction.JOURNAL).exists():
            with lock_folder(folder):
                transaction.recover(folder)
        return load_series(folder)

    def chosen_release(self) -> Release:
        """--release, or else the release of the wheel in --from, or else the default."""
        release = self.series.release(self.release)
        if self.wheel:
            return check_wheel(self.series, self.wheel, release if self.release else None)
        return release

    def environments(self, release: Release) -> Environments:
        return Environments(self.cache, self.series, release, self.wheel)


def absolute(text: str) -> Path:
    return Path(text).expanduser().resolve()


def count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def seconds(text: str) -> float:
    if not re.fullmatch(r"\d*\.?\d+", text) or not float(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")
    return float(text)


def shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r" *(\d+) */ *(\d+) *", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is not I/N with I from 1 to N, such as 1/4")
    return int(match[1]), int(match[2])


def architectures(text: str) -> list[str]:
    """As TORCH_CUDA_ARCH_LIST spells them, from that or from nvcc's 90 and sm_90."""
    found = []
    for word in re.split(r"[\s,;]+", text.strip(" ,;")):
        if not (match := re.fullmatch(r"(?i)(?:sm_?)?(\d+)\.?(\d[af]?)(\+PTX)?", word)):
            raise argparse.ArgumentTypeError(f"{word!r} is not an architecture, such as 8.0,9.0")
        found.append(f"{match[1]}.{match[2].lower()}{'+PTX' if match[3] else ''}")
    return found
