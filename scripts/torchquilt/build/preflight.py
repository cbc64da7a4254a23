"""All that a build would miss, found in seconds and not an hour in."""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Iterator
from ctypes.util import find_library
from pathlib import Path

from packaging.version import Version

from torchquilt.build.compiling import own_folder
from torchquilt.build.plan import Plan
from torchquilt.build.toolkit import Toolkit, Unusable
from torchquilt.system import Folder, Refusal, command, git, log

_TOOLKIT_HEADERS = ("cublas_v2.h", "cufft.h", "curand.h", "cusolverDn.h", "cusparse.h", "nvrtc.h")
_CXX_STANDARD = re.compile(rb"set\(\s*CMAKE_CXX_STANDARD\s+(\d+)")
_LAPACKS = ("lapack", "openblas", "mkl_rt", "flexiblas")
_NAME_A_LAPACK = ("BLAS", "CMAKE_PREFIX_PATH", "CONDA_PREFIX", "MKLROOT")
_NCCL_SOURCES = "third_party/nccl/**/Makefile"
_FIRST_FOR_CUDA_13 = Version("2.9.0a0")
_FIND_PYTHON_H = "import sysconfig; print(sysconfig.get_path('include') + '/Python.h', end='')"


def require(plan: Plan, root: Path, version: Version, python: Path) -> None:
    """`root` may be a clone that is yet to be made."""
    if problems := [
        *_submodules(plan, root),
        *_earlier_build(plan, root),
        *_machine(plan, root, version, python),
        *_disk(plan, root),
    ]:
        advice = "Mend these, then run the command again."
        raise Refusal(f"torch {version} cannot be built yet", *problems, advice=advice)


def warn(plan: Plan, root: Path) -> None:
    """Of what need not stop a build, but is better known before it."""
    brought = re.search("(?i)mkl|blas|lapack", " ".join(plan.options.packages))
    named = brought or any(map(plan.variables.get, _NAME_A_LAPACK))
    if not named and not any(map(find_library, _LAPACKS)):
        log.warning(
            "No LAPACK was found, and without one most of torch.linalg raises on the CPU. "
            "Install libopenblas-dev, or pass --with mkl-static --with mkl-include."
        )
    # Only the tree can tell: some releases have NCCL as a submodule.
    lacks_nccl = root.exists() and not any(root.glob(_NCCL_SOURCES))
    if "nccl" in plan.backends and not plan.system_nccl and lacks_nccl:
        log.warning("The build will clone NCCL from the network. Without one, pass --nccl system.")


def _machine(plan: Plan, root: Path, version: Version, python: Path) -> Iterator[str]:
    if not plan.is_on("USE_DISTRIBUTED") or not plan.backends:
        yield "back end: USE_DISTRIBUTED or USE_GLOO is off, and the series needs one. Unset it."
    if not plan.variables["MAX_JOBS"].isdecimal():
        yield f"jobs: MAX_JOBS={plan.variables['MAX_JOBS']} is not a number. Pass --jobs N."
    yield from _compiler(plan, "CC", "cc", "c", "#include <stdio.h>")
    asked = _CXX_STANDARD.search(Folder(root).read("CMakeLists.txt") or b"")
    standard = int(asked[1]) if asked else 17
    include = "#include <concepts>" if standard >= 20 else "#include <optional>"
    yield from _compiler(plan, "CXX", "c++", "c++", include, f"-std=c++{standard}")
    if plan.is_on("USE_SYSTEM_LIBS"):
        yield from _system_libraries(plan)
    header = subprocess.run([python, "-Ic", _FIND_PYTHON_H], capture_output=True, text=True).stdout
    if not Path(header).is_file():
        yield f"Python headers: there is no {header}. Install python3-dev, or pass --python."
    if plan.toolkit:
        yield from _toolkit(plan, plan.toolkit, version)
    elif plan.cuda:
        home = plan.variables.get("CUDA_HOME") or plan.variables.get("CUDA_PATH")
        where = f"in {home}/bin" if home else "on PATH or in /usr/local/cuda"
        yield f"CUDA toolkit: no nvcc {where}. Set CUDA_HOME to a toolkit, or pass --cpu."
    if "nccl" in plan.backends:
        yield from _nccl(plan)


def _command(plan: Plan, variable: str, usual: str) -> list[str]:
    named = plan.variables.get(variable, "").strip() or usual
    return [named] if shutil.which(named) else shlex.split(named)


def _system_libraries(plan: Plan) -> Iterator[str]:
    """nvcc may need an older compiler than theirs. The build would show that at its last link."""
    if not shutil.which((compiler := _command(plan, "CXX", "c++"))[0]):
        return
    flags = [*shlex.split(plan.variables.get("LDFLAGS", "")), "-Wl,--no-as-needed"]
    trial = [*compiler, *flags, "-x", "c++", "-", "-lprotobuf", "-o", os.devnull]
    result = subprocess.run(trial, input="int main() {}", capture_output=True, text=True)
    if symbol := re.search(r"\w+@(CXXABI|GLIBCXX)_[\d.]+", result.stderr):
        yield (
            f"C++ library: the system's protobuf needs {symbol[0]}, which {compiler[0]}'s lacks. "
            "Set LDFLAGS=-LFOLDER, for a folder with a newer libstdc++.so."
        )


def _compiler(
    plan: Plan, variable: str, usual: str, language: str, source: str, *options: str
) -> Iterator[str]:
    words = _command(plan, variable, usual)
    remedy = f"Install one (Debian: build-essential), or set {variable}."
    if not shutil.which(words[0]):
        yield f"{language.upper()} compiler: {words[0]} is not found. {remedy}"
        return
    trial = [*words, *options, "-fsyntax-only", "-x", language, "-"]
    result = subprocess.run(trial, input=source, capture_output=True, text=True)
    if result.returncode:
        said = result.stderr.partition("\n")[0]
        tried = " ".join([*words, *options])
        yield f"{language.upper()} compiler: {tried} does not work ({said}). {remedy}"


def _toolkit(plan: Plan, toolkit: Toolkit, version: Version) -> Iterator[str]:
    name = f"CUDA toolkit: {toolkit.nvcc} ({toolkit.version})"
    remedy = "Set CUDA_HOME to another, or pass --cpu."
    if toolkit.version.major >= 13 and version < _FIRST_FOR_CUDA_13:
        yield f"{name} is too new for torch {version}, which needs 12 or older. {remedy}"
    try:
        if lacking := toolkit.lacks(_TOOLKIT_HEADERS, _host_compiler(plan)):
            yield f"{name} lacks the libraries of {', '.join(lacking)}. {remedy}"
        known = toolkit.architectures()
    except Unusable as error:
        yield f"{name} does not work: {error}. CUDAHOSTCXX names another host compiler."
        return
    wanted = re.findall(r"\d+\.\d", plan.variables.get("TORCH_CUDA_ARCH_LIST", ""))
    if unknown := [architecture for architecture in wanted if architecture not in known]:
        yield f"{name} cannot compile for {', '.join(unknown)}. --arch takes {' '.join(known)}."


def _host_compiler(plan: Plan) -> str | None:
    keys = ("CMAKE_CUDA_HOST_COMPILER", "CUDAHOSTCXX", "CXX")
    named = next(filter(None, map(plan.variables.get, keys)), None)
    return shutil.which(named) if named else None


def _nccl(plan: Plan) -> Iterator[str]:
    if not plan.system_nccl:
        if not shutil.which("make"):
            yield "NCCL: the bundled one needs make. Install it, or pass --nccl system."
        return
    if plan.options.nccl == "bundled":
        yield "NCCL: USE_SYSTEM_LIBS rules out the bundled one. Unset it, or pass --nccl system."
    headers = _nccl_folders(plan, "NCCL_INCLUDE_DIR", "include")
    libraries = _nccl_folders(plan, "NCCL_LIB_DIR", "lib", "lib64", "lib/*-linux-gnu")
    library = "libnccl_static.a" if plan.is_on("USE_STATIC_NCCL") else "libnccl.so"
    wanted = {"nccl.h": headers, library: libraries}
    missing = [name for name in wanted if not any((f / name).exists() for f in wanted[name])]
    if missing:
        yield (
            f"NCCL: the system has no {' and no '.join(missing)}. "
            "Install libnccl-dev, set NCCL_ROOT, or pass --nccl bundled."
        )


def _nccl_folders(plan: Plan, variable: str, *below: str) -> list[Path]:
    """Where upstream's FindNCCL.cmake looks."""
    roots = [plan.variables.get(key, "") for key in ("NCCL_ROOT", "NCCL_ROOT_DIR", "CUDA_HOME")]
    roots += re.split("[:;]", plan.variables.get("CMAKE_PREFIX_PATH", ""))
    roots += ["/usr", "/usr/local", str(plan.toolkit.nvcc.parents[1]) if plan.toolkit else ""]
    found = [path for root in filter(None, roots) for sub in below for path in Path(root).glob(sub)]
    return [Path(named), *found] if (named := plan.variables.get(variable)) else found


def _submodules(plan: Plan, root: Path) -> Iterator[str]:
    # Upstream's build does not ask for submodules then, either.
    if plan.is_on("USE_SYSTEM_LIBS"):
        return
    modules = Folder(root).read(".gitmodules") or b""
    listed = re.findall(r"^\s*path\s*=\s*(.*\S)", modules.decode(), re.MULTILINE)
    is_clone = (root / ".git").exists()
    states = git.Repo(root, own=False).submodules() if is_clone and listed else []
    update = command("git", "-C", root, "submodule", "update", "--init", "--recursive")
    paths = dict.fromkeys([*listed, *(path for _, path in states)])
    if empty := [p for p in paths if all(entry.name == ".git" for entry in (root / p).glob("*"))]:
        remedy = f"Run: {update}" if is_clone else "Use a recursive clone."
        yield f"submodules: nothing is in {', '.join(empty)}. {remedy}"
    elif (root / "third_party/gloo.BUILD").exists() and not (root / "third_party/gloo").exists():
        yield "submodules: this tree comes without them. Use a clone, or set USE_SYSTEM_LIBS=1."
    if not plan.options.force and (moved := [path for state, path in states if state == "+"]):
        yield f"submodules: {', '.join(moved)}: at another commit. Pass --force, or run: {update}"


def _earlier_build(plan: Plan, root: Path) -> Iterator[str]:
    is_users = (root / "build/CMakeCache.txt").exists() and not own_folder(root).exists()
    if is_users and not plan.options.force:
        yield (
            "build/: it holds a build of your own, whose settings and torch/lib/ would be "
            "replaced. Pass --force, or use another checkout."
        )


def _disk(plan: Plan, root: Path) -> Iterator[str]:
    """What an earlier build left in build/ counts towards the need."""
    if (gigabytes := plan.options.disk) is None:
        gigabytes = 30 if plan.cuda else 6 if plan.options.quick else 10
    free = shutil.disk_usage(next(path for path in (root, *root.parents) if path.exists())).free
    if free >= gigabytes * 1e9:
        return
    walk = os.walk(root / "build")
    used = sum(Path(folder, name).lstat().st_size for folder, _, names in walk for name in names)
    if free + used < gigabytes * 1e9:
        yield (
            f"disk: {root} has {free / 1e9:.1f} GB free, and the build needs about "
            f"{gigabytes - used / 1e9:.0f} GB. Free some, or lower the estimate with --disk GB."
        )
