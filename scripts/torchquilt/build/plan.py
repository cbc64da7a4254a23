"""What to build, as the variables that upstream's build reads.

An option beats the user's variable, which beats our default.
"""

import os
import re
import shutil
import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version

from torchquilt.build.toolkit import Toolkit, find_toolkit
from torchquilt.system import Folder

_FALSE = ("", "0", "OFF", "NO", "FALSE", "N")
_USUAL = {
    "BUILD_TEST": "0",
    "CMAKE_GENERATOR": "Ninja",
    "PYTORCH_BUILD_NUMBER": "1",
    "USE_DISTRIBUTED": "1",
    "USE_GLOO": "1",
    "USE_ROCM": "0",
    "USE_XPU": "0",
}
_OPTIONAL_PARTS = (
    "FBGEMM FLASH_ATTENTION ITT KINETO MEM_EFF_ATTENTION MKLDNN MPI NNPACK OPENMP "
    "PYTORCH_QNNPACK XNNPACK"
)
_QUICK = {
    # No symbols, warnings or debug checks. Upstream would strip -DNDEBUG, without the space.
    "CMAKE_C_FLAGS_DEBUG": "-O0 -w -D NDEBUG",
    "CMAKE_CXX_FLAGS_DEBUG": "-O0 -w -D NDEBUG",
    "CMAKE_CUDA_FLAGS_DEBUG": "-O0 -Xcicc -O0 -w -D NDEBUG",
    # Otherwise each CPU kernel is compiled three times, once for each vector width.
    "CMAKE_DISABLE_FIND_PACKAGE_AVX": "ON",
    "USE_PRECOMPILED_HEADERS": "1",
    # Without this, ccache passes over every file that uses a precompiled header.
    "CCACHE_SLOPPINESS": "pch_defines,time_macros,include_file_mtime,include_file_ctime",
    # On a miss, ccache would preprocess the file first, which is much of an unoptimised compile.
    "CCACHE_DEPEND": "1",
    **{f"USE_{part}": "0" for part in _OPTIONAL_PARTS.split()},
}
_CUDA_LAUNCHER = "CMAKE_CUDA_COMPILER_LAUNCHER"
_PTX_ONLY = (sys.executable, "-I", str(Path(__file__).with_name("ptx_only.py")))
_CONFIGURES = re.compile(
    r"(?!CMAKE_BUILD_PARALLEL_LEVEL|CUDA_VISIBLE)"
    r"(BUILD_|USE_|CMAKE_|CUDA|CUDNN_|NCCL_|TORCH_(CUDA|NVCC)_|PYTORCH_BUILD_|ONNX_|MKL|ATEN_)"
    r"|.*(BLAS|MAGMA|CUSPARSELT|CUDSS)|INTEL_"
    r"|(CC|CXX|CFLAGS|CXXFLAGS|LDFLAGS|WERROR|DEBUG|REL_WITH_DEB_INFO|_GLIBCXX_USE_CXX11_ABI)$"
)


@dataclass(frozen=True)
class Options:
    cuda: bool | None = None
    arch: Sequence[str] | None = None
    nccl: str | None = None
    jobs: int | None = None
    quick: bool = False
    packages: Sequence[str] = ()
    disk: float | None = None
    force: bool = False


@dataclass(frozen=True)
class Plan:
    options: Options
    toolkit: Toolkit | None
    variables: dict[str, str]
    """The whole environment of the build."""

    def is_on(self, name: str) -> bool:
        return self.variables.get(name, "").upper() not in _FALSE

    @property
    def cuda(self) -> bool:
        return self.is_on("USE_CUDA")

    @property
    def system_nccl(self) -> bool:
        return self.is_on("USE_SYSTEM_NCCL") or self.is_on("USE_SYSTEM_LIBS")

    @property
    def backends(self) -> list[str]:
        return [name for name in ("gloo", "nccl") if self.is_on(f"USE_{name.upper()}")]

    @property
    def configuration(self) -> dict[str, str]:
        """The variables and compilers that cmake looks at only when it configures afresh."""
        found = {key: value for key, value in self.variables.items() if _CONFIGURES.match(key)}
        names = [self.variables.get("CXX", "c++"), *["nvcc"] * self.cuda]
        path = self.variables.get("PATH")
        return found | {name: shutil.which(name, path=path) or "" for name in names}

    def describe(self) -> str:
        nccl = f"{'system' if self.system_nccl else 'bundled'} NCCL"
        jobs = self.variables["MAX_JOBS"]
        launcher = self.variables.get("CMAKE_CXX_COMPILER_LAUNCHER")
        parts = [
            f"CUDA {self.toolkit.version}" if self.toolkit else "the CPU",
            *(nccl if name == "nccl" else name for name in self.backends),
            "unoptimised" if self.options.quick else "optimised",
            f"{jobs} job{'s' * (jobs != '1')}",
            Path(launcher).name if launcher else "no compiler cache",
        ]
        return ", ".join(parts)


def make_plan(options: Options, root: Path, version: Version, user: Mapping[str, str]) -> Plan:
    cuda = options.cuda
    if cuda is None and (options.arch or options.nccl):
        cuda = True
    if cuda is None and "USE_CUDA" in user:
        cuda = user["USE_CUDA"].upper() not in _FALSE
    toolkit = None if cuda is False else find_toolkit(user)
    if cuda is None:
        # Hours spent on a CPU wheel would not be what the owner of a GPU meant.
        cuda = bool(toolkit or user.get("CUDA_HOME") or shutil.which("nvidia-smi"))
    label = f"cu{toolkit.version.major}{toolkit.version.minor}" if toolkit else "cpu"
    defaults = {
        **_USUAL,
        **(_QUICK if options.quick else {}),
        **_launchers(user),
        **(_triton(root) if cuda else {}),
        "PYTORCH_BUILD_VERSION": f"{version}+{label}",
        "USE_NCCL": "1",
    }
    chosen = {"USE_CUDA": "1"} if cuda else {"USE_CUDA": "0", "USE_NCCL": "0"}
    if options.quick:
        # In any other type of build, upstream appends -O2 to whatever flags it is given.
        chosen["CMAKE_BUILD_TYPE"] = "Debug"
    if options.quick and toolkit and not toolkit.is_newer_than_driver(user.get("PATH")):
        launchers = [*_PTX_ONLY, {**defaults, **user}.get(_CUDA_LAUNCHER)]
        chosen[_CUDA_LAUNCHER] = ";".join(filter(None, launchers))
    if toolkit:
        chosen["PATH"] = toolkit.first_on(user.get("PATH", os.defpath))
    if options.arch:
        chosen["TORCH_CUDA_ARCH_LIST"] = ";".join(options.arch)
    if options.nccl:
        chosen |= {"USE_NCCL": "1", "USE_SYSTEM_NCCL": str(int(options.nccl == "system"))}
    jobs = options.jobs or user.get("MAX_JOBS") or user.get("CMAKE_BUILD_PARALLEL_LEVEL")
    jobs = str(jobs or max(1, min(_cores(), _memory() // ((4 if cuda else 2) << 30))))
    chosen |= {"MAX_JOBS": jobs, "CMAKE_BUILD_PARALLEL_LEVEL": jobs}
    return Plan(options, toolkit, {**defaults, **user, **chosen})


def _triton(root: Path) -> dict[str, str]:
    """Inductor needs it on a GPU, and only upstream's release scripts ask for it."""
    pin = (Folder(root).read(".ci/docker/triton_version.txt") or b"").decode().strip()
    requirement = f'triton~={pin}; platform_system == "Linux"'
    return {"PYTORCH_EXTRA_INSTALL_REQUIREMENTS": requirement} if pin else {}


def _cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _memory() -> int:
    """The machine's, or a container's share of it."""
    total = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    limit = Path("/sys/fs/cgroup/memory.max")
    share = limit.read_text().strip() if limit.exists() else ""
    return min(total, int(share)) if share.isdecimal() else total


def _launchers(user: Mapping[str, str]) -> dict[str, str]:
    program = shutil.which("ccache") or shutil.which("sccache")
    if not program or user.get("USE_CCACHE", "1").upper() in _FALSE:
        return {}
    return {f"CMAKE_{language}_COMPILER_LAUNCHER": program for language in ("C", "CXX", "CUDA")}
