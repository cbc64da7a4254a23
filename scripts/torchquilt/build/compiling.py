"""Run upstream's own build, which drives cmake and ninja, and follow its output."""

import json
import os
import re
import signal
import subprocess
import time
import tomllib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from torchquilt.build.plan import Plan
from torchquilt.prove import Environment, create
from torchquilt.series import Release
from torchquilt.system import Cache, QuiltError, log, parsing, remove, short_digest

_STEP = re.compile(rb"\[(\d+)/(\d+)\] (.*\S)")
_SECONDS_BETWEEN_REPORTS = 20
_COLOUR = re.compile(r"\x1b\[[0-9;]*[mK]")
# Not indented, as quoted source is, and not a warning that mentions an error.
_ERROR = re.compile(
    r"(?!\s|.*\b(warning|note):).*?(\berror( #?\w+)? ?:|undefined reference|\bKilled\b|fatal +:)"
)
_END_OF_STEP = re.compile(r"\[\d+/\d+\] |FAILED: |ninja: |-- ")
_OUT_OF_MEMORY = re.compile(r"\bKilled\b|out of memory|memory exhausted|code=137")
_SHOWN = 10
_OF_NCCL = ("TORCH_CUDA_ARCH_LIST", "nvcc")


def own_folder(root: Path) -> Path:
    """Inside upstream's build/, which its git ignores."""
    return root / "build" / "torchquilt"


class Compilation:
    def __init__(self, cache: Cache, release: Release, root: Path, plan: Plan, python: Path):
        self._root = root
        self._plan = plan
        self.log = own_folder(root) / "build.log"
        system = _build_system(root)
        self._scikit = "scikit_build_core" in str(system.get("build-backend"))
        requires = system.get("requires")
        wanted = [*requires] if isinstance(requires, list) else ["setuptools", "wheel"]
        # cmake 4 refuses the submodules of the trees that still have a setup.py.
        wanted += ["build", "ninja", "cmake" if self._scikit else "cmake<4"]
        wanted += [requirement for requirement in release.requires if "<" in requirement]
        self._tools = _install_tools(cache, release, python, [*wanted, *plan.options.packages])

    def run(self) -> Path:
        """Returns the wheel as upstream's build makes it."""
        out = own_folder(self._root) / "upstream"
        # setuptools would ship a file from an earlier build that the series no longer has.
        for stale in [out, *self._root.glob("build/lib.*"), *self._root.glob("build/bdist.*")]:
            remove(stale)
        out.mkdir(parents=True)
        self._forget_another_configuration()
        words = [str(self._tools.python), "-Im", "build", "--wheel", "--no-isolation"]
        words += ["--skip-dependency-check", f"--outdir={out}"]
        words += ["--config-setting=build-dir=build"] if self._scikit else []
        log.info("Log: %s", self.log)
        with suppress(FileNotFoundError):
            self.log.replace(self.log.with_name("previous.log"))
        if self._follow(words):
            raise _first_failure(self.log)
        return next(out.glob("*.whl"))

    def _forget_another_configuration(self) -> None:
        """Upstream ignores a changed variable once cmake has a cache. Objects are kept."""
        record = own_folder(self._root) / "configuration.json"
        wanted = json.dumps([str(self._tools.root), self._plan.configuration], sort_keys=True)
        if record.exists() and record.read_text() == wanted:
            return
        if (self._root / "build/CMakeCache.txt").exists():
            log.info("The settings differ from the last build's, so cmake configures afresh")
        # The libraries that a CUDA build installed into torch/ would end up in a CPU wheel.
        for pattern in ("build/CMakeCache.txt", "build/build.ninja", "torch/lib/*.so*"):
            for path in self._root.glob(pattern):
                path.unlink()
        # NCCL's own make does not notice other architectures, or another nvcc.
        before = json.loads(record.read_text())[1] if record.exists() else {}
        if any(before.get(key) != self._plan.configuration.get(key) for key in _OF_NCCL):
            remove(self._root / "build/nccl")
        record.write_text(wanted)

    def _follow(self, words: list[str]) -> int:
        variables = self._tools.variables(self._plan.variables)
        variables |= {"NINJA_STATUS": "[%f/%t] ", "PYTHONUNBUFFERED": "1"}
        if self._plan.options.packages:
            prefixes = (str(self._tools.root), variables.get("CMAKE_PREFIX_PATH"))
            variables["CMAKE_PREFIX_PATH"] = os.pathsep.join(filter(None, prefixes))
        with (
            self.log.open("wb", buffering=0) as file,
            subprocess.Popen(
                words,
                cwd=self._root,
                env=variables,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                start_new_session=True,
            ) as process,
        ):
            assert process.stdout
            try:
                _report_progress(line for line in process.stdout if file.write(line))
            except BaseException:
                _interrupt(process)
                log.info("What is compiled is kept. To go on, run the same command again.")
                raise
            return process.wait()


def _report_progress(lines: Iterable[bytes]) -> None:
    start, due = time.monotonic(), 0.0
    for line in lines:
        if (step := _STEP.match(line)) and (now := time.monotonic() - start) >= due:
            due = now + _SECONDS_BETWEEN_REPORTS
            what = step[3].decode(errors="replace").rpartition(".dir/")[2].removeprefix("__/")
            log.info("%4d min  [%d/%d] %.70s", now // 60, int(step[1]), int(step[2]), what)


def _interrupt(process: subprocess.Popen[bytes]) -> None:
    """As Ctrl-C would: ninja then ends its compilers, and removes what they half wrote."""
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):
            process.communicate(timeout=30)
        os.killpg(process.pid, signal.SIGKILL)


def _first_failure(path: Path) -> QuiltError:
    """Finds the first real error in the log of a failed build."""
    lines = _COLOUR.sub("", path.read_text(errors="replace")).splitlines()
    shown = [line[:240] for line in _first_error(lines) or lines[-_SHOWN:] if line.strip()]
    text = "\n".join(shown)
    if "No space left" in text:
        remedy = "Free some disk space"
    else:
        remedy = "Memory ran out: lower --jobs" if _OUT_OF_MEMORY.search(text) else "Mend that"
    return QuiltError(
        "the build failed",
        text,
        f"log: {path}",
        advice=f"What is compiled is kept. {remedy}, then run the command again.",
    )


def _first_error(lines: list[str]) -> list[str]:
    for number, line in enumerate(lines):
        if line.startswith("CMake Error"):
            return [line, *_rest_of_step(lines[number + 1 :])[:_SHOWN]]
        if line.startswith("FAILED: "):
            # ninja repeats the command first, which is thousands of characters of flags.
            output = _rest_of_step(lines[number + 2 :])
            first = next((n for n, text in enumerate(output) if _ERROR.match(text)), None)
            return [line, *(output[-_SHOWN:] if first is None else output[first:][:_SHOWN])]
    return []


def _rest_of_step(lines: list[str]) -> list[str]:
    end = next((n for n, line in enumerate(lines) if _END_OF_STEP.match(line)), len(lines))
    return lines[:end]


def _build_system(root: Path) -> dict[str, object]:
    path = root / "pyproject.toml"
    with parsing(f"cannot read {path}", "Correct it, then run the command again.", QuiltError):
        table = tomllib.loads(path.read_text("utf-8")) if path.exists() else {}
    return dict(table.get("build-system", {}))


def _install_tools(cache: Cache, release: Release, python: Path, wanted: list[str]) -> Environment:
    """At a path that stays the same, since cmake remembers it."""
    root = cache.folder(release.name) / f"build-tools-{short_digest([str(python), wanted])}"

    def install(path: Path) -> None:
        log.info("Installing cmake, ninja and the tree's build requirements, once")
        words = ["--compile-bytecode", "--", *wanted]
        create(cache, path, python, words, doing="install the build requirements")

    return Environment(cache.once(root, install))
