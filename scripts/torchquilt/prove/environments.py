"""Cached Python environments: one stock installation a release, and cheap copies of it."""

import os
import shutil
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from pathlib import Path

from torchquilt.apply import Overlay, for_wheel, stack_digest
from torchquilt.series import Patch, Release, Series, nearest, python_of
from torchquilt.stock import distribution, fetch, open_sources, python_files
from torchquilt.system import Cache, QuiltError, atomically, log, transaction, try_acquire, uv
from torchquilt.system.digests import file_sha256, short_digest
from torchquilt.system.files import Draft, Folder, bytecode_of


@dataclass(frozen=True)
class Environment:
    root: Path

    @property
    def python(self) -> Path:
        return self.root / "bin" / "python"

    @property
    def site_packages(self) -> Path:
        return next(self.root.glob("lib/python*/site-packages"))

    def variables(self, base: Mapping[str, str]) -> dict[str, str]:
        """`base` as it is once the environment has been activated."""
        path = os.pathsep.join([str(self.python.parent), base.get("PATH", os.defpath)])
        kept = {key: value for key, value in base.items() if key != "PYTHONHOME"}
        return {**kept, "PATH": path, "VIRTUAL_ENV": str(self.root)}

    def test_variables(self) -> dict[str, str]:
        """The caller's variables, without those that would change what tests import or do."""
        inherited = {
            key: value
            for key, value in os.environ.items()
            if key != "CI" and not key.startswith(("PYTEST_", "PYTHON"))
        }
        return {
            "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0",
            "OMP_NUM_THREADS": "1",
            **self.variables(inherited),
        }

    def patch(self, stack: Sequence[Patch], release: Release) -> None:
        """Make it hold exactly `stack`. The caller holds its lock."""
        transaction.recover(self.site_packages)
        overlay = Overlay(Folder(self.site_packages), "its official wheel")
        transaction.commit(self.site_packages, overlay.apply(stack, release, {}))


def create(
    cache: Cache, root: Path, python: str | Path, *installs: Sequence[str | Path], doing: str
) -> Environment:
    """A new environment, with each of `installs` as the arguments of one `uv pip install`."""
    uv.run(cache, "venv", "--relocatable", f"--python={python}", root, doing=doing)
    for words in installs:
        uv.run(cache, "pip", "install", f"--python={root}", *words, doing=doing)
    return Environment(root)


def _link_or_copy(source: str, destination: str) -> None:
    """torch's sources are copied, since people add a print to them while they debug."""
    is_source = source.endswith(".py") and "/site-packages/torch/" in source
    (shutil.copy2 if is_source else os.link)(source, destination)


class Environments:
    """The environments of one release, made from its official wheel or from `wheel`.

    A base without wheels, such as upstream's main, gets its Python files laid over `wheel`
    or over the nearest release.
    """

    def __init__(
        self, cache: Cache, series: Series, release: Release, wheel: Path | None = None
    ) -> None:
        self.cache = cache
        self.release = release
        self._wheel = wheel
        self._built = nearest((r for r in series.releases if r.wheels), release.version)

    @cached_property
    def key(self) -> str:
        """Names all that the stock environment is made from."""
        python, name = self._python
        wheel = file_sha256(self._wheel) if self._wheel else self._built.wheels[name]
        return short_digest([wheel, self.release.commit, self.release.requires, python])

    def with_stack(self, stack: Sequence[Patch]) -> Environment:
        """A copy that holds `stack` and is never patched again, so that jobs can share it."""
        return self.copy(stack_digest(for_wheel(stack)), stack)

    @contextmanager
    def borrowed(self, stack: Sequence[Patch]) -> Iterator[Environment]:
        """The first copy that nobody uses, patched in place: far cheaper than a new one."""
        for environment in (self.copy(f"tests-{number}") for number in count()):
            with (environment.root / "in-use").open("a+b") as file:
                if try_acquire(file):
                    environment.patch(stack, self.release)
                    yield environment
                    return

    def copy(self, label: str, stack: Sequence[Patch] = ()) -> Environment:
        """A copy of the stock environment, made once, and mostly of hard links."""
        stock = self.cache.folder(self.release.name) / f"env-{self.key}"

        def make(path: Path) -> None:
            with self.cache.lock(stock):
                if not stock.exists():
                    self._install(stock)
                shutil.copytree(stock, path, symlinks=True, copy_function=_link_or_copy)
            Environment(path).patch(stack, self.release)

        return Environment(self.cache.once(stock.with_name(f"{stock.name}-{label}"), make))

    @cached_property
    def _python(self) -> tuple[str, str]:
        """An installed interpreter, and the name of the wheel for it."""
        wheels = {python_of(self._wheel.name): ""} if self._wheel else self._built.native_wheels()
        for version in sorted(wheels, key=lambda version: version != uv.RUNNING_PYTHON):
            if python := uv.find_python(self.cache, version):
                return str(python), wheels[version]
        if not wheels:
            raise QuiltError(
                f"torch {self._built.name} has no recorded wheel for this platform",
                advice="Name a wheel of your own with --from FILE.",
            )
        raise QuiltError(
            f"torch {self.release.name} needs Python {' or '.join(wheels)}, and none is installed",
            advice=f"Put one on PATH, or run: uv python install {next(iter(wheels))}",
        )

    def _install(self, path: Path) -> None:
        python, name = self._python
        wheel = self._wheel or fetch(self.cache, self._built, name)
        log.info("Installing torch %s with its dependencies, once", self.release.name)
        words: list[str | Path] = ["--compile-bytecode", wheel.absolute(), *self.release.requires]
        with atomically(path) as partial:
            doing = f"install torch {self.release.name}"
            # These come second, since uv would compile them too, and few runs import them.
            tools = ["pip", "setuptools"]
            environment = create(self.cache, partial, python, words, tools, doing=doing)
            if not self.release.wheels:
                self._lay_sources(environment.site_packages)

    def _lay_sources(self, site_packages: Path) -> None:
        draft = Draft(Folder(site_packages))
        with open_sources(self.cache, self.release) as sources:
            for path, data in python_files(sources):
                if path != distribution.VERSION_PY:
                    draft.write(path, data)
        for path in draft.changes():
            for compiled in bytecode_of(draft, path):
                draft.write(compiled, None)
        distribution.update_record(draft, draft.dist_infos()[0])
        transaction.commit(site_packages, draft.changes())
