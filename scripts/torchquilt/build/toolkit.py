"""The CUDA toolkit: where it is, and what it has. nvcc is asked, since layouts differ."""

import os
import re
import shutil
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from packaging.version import Version


class Unusable(Exception):
    """nvcc does not work, most often with this host compiler. The message is its own."""


@dataclass(frozen=True)
class Toolkit:
    nvcc: Path
    version: Version

    def first_on(self, path: str) -> str:
        """`path`, changed only if it would give another nvcc: upstream's build looks there."""
        if shutil.which("nvcc", path=path) == str(self.nvcc):
            return path
        return os.pathsep.join([str(self.nvcc.parent), path])

    def is_newer_than_driver(self, path: str | None) -> bool:
        """This machine's driver then cannot compile its PTX."""
        if not (program := shutil.which("nvidia-smi", path=path)):
            return False
        banner = subprocess.run([program], capture_output=True, text=True).stdout
        match = re.search(r"CUDA Version: (\d+\.\d+)", banner)
        return match is not None and Version(match[1]) < self.version

    def architectures(self) -> list[str]:
        """As TORCH_CUDA_ARCH_LIST spells them."""
        listed = re.findall(r"compute_(\d+)(\d)\b", self._run("--list-gpu-arch"))
        return [f"{major}.{minor}" for major, minor in listed]

    def lacks(self, headers: Sequence[str], host: str | None) -> list[str]:
        """Those of `headers` that nvcc does not find, with `host` as its C++ compiler."""
        with tempfile.NamedTemporaryFile("w", suffix=".cu") as source:
            for header in headers:
                print(f'#if !__has_include(<{header}>)\n"lacks {header}"\n#endif', file=source)
            source.flush()
            options = [f"-ccbin={host}"] if host else []
            return re.findall(r'^ *"lacks (\S+)"', self._run("-E", *options, source.name), re.M)

    def _run(self, *words: str) -> str:
        result = subprocess.run([self.nvcc, *words], capture_output=True, text=True)
        if result.returncode:
            lines = result.stderr.strip().splitlines() or ["it gives no reason"]
            raise Unusable(next((line for line in lines if "error" in line), lines[0])[:300])
        return result.stdout


def find_toolkit(variables: Mapping[str, str]) -> Toolkit | None:
    """The one that the user names and no other; or else the one on PATH, or in the usual place."""
    if home := variables.get("CUDA_HOME") or variables.get("CUDA_PATH"):
        search = os.path.join(home, "bin")
    else:
        search = os.pathsep.join([variables.get("PATH", os.defpath), "/usr/local/cuda/bin"])
    named = variables.get("CMAKE_CUDA_COMPILER") or variables.get("CUDACXX")
    if not (nvcc := shutil.which(named or "nvcc", path=search)):
        return None
    banner = subprocess.run([nvcc, "--version"], capture_output=True, text=True).stdout
    match = re.search(r"release (\d+\.\d+)", banner)
    return Toolkit(Path(nvcc).absolute(), Version(match[1])) if match else None
