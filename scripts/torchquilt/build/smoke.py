"""Install a built wheel in a scratch environment, and see that its back ends work."""

import subprocess
import tempfile
from pathlib import Path

from torchquilt.build.plan import Plan
from torchquilt.prove import create
from torchquilt.system import Cache, QuiltError

_SCRIPT = Path(__file__).with_name("inside") / "collective.py"
_TIMEOUT = 600


def try_out(cache: Cache, wheel: Path, plan: Plan, python: Path) -> list[str]:
    """Returns a line for each back end, which says what ran."""
    with tempfile.TemporaryDirectory(dir=wheel.parent) as scratch:
        # Alone first, so that uv's cache does not keep a copy of every wheel ever built.
        installs = ["--no-cache", "--no-deps", str(wheel)], ["torch", "numpy"]
        root = Path(scratch, "env")
        environment = create(cache, root, python, *installs, doing=f"install {wheel.name}")
        wanted = [*plan.backends, *["cuda"] * plan.cuda]
        result = subprocess.run(
            [environment.python, "-I", _SCRIPT, scratch, str(_TIMEOUT), *wanted],
            env=environment.test_variables(),
            capture_output=True,
            text=True,
        )
    if result.returncode:
        raise QuiltError(
            "the wheel was built, but it does not work",
            *result.stderr.strip().splitlines()[-8:] or [f"status {result.returncode}"],
            f"wheel: {wheel}",
            advice="cmake's summary in the log says what it turned off. "
            "Mend that, then run the command again.",
        )
    return result.stdout.splitlines()
