"""Each package of the tool imports only those below it."""

import ast
import sys
from importlib.metadata import version

import pytest

from support import ROOT, call

TOOL = ROOT / "scripts/torchquilt"
LAYERS = ["system", "series", "stock", "apply", "prove", "author", "build", "submit", "cli"]


def packages_imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.Import | ast.ImportFrom):
            assert not getattr(node, "level", 0), f"{path} has a relative import"
            for alias in node.names:
                parts = ".".join(filter(None, [getattr(node, "module", ""), alias.name])).split(".")
                if parts[0] == "torchquilt":
                    yield ".".join(parts[1:2])


def test_every_package_has_its_place():
    assert {path.parent.name for path in TOOL.glob("*/*.py")} == set(LAYERS)


@pytest.mark.parametrize("words", [["list"], ["--patches", ROOT / "patches", "list"]])
def test_other_commands_do_not_wait_for_ghstack(words):
    imports = call(sys.executable, "-X", "importtime", "-m", "torchquilt", *words).stderr
    assert "torchquilt.series" in imports and "ghstack" not in imports


def test_the_version():
    said = call(sys.executable, "-m", "torchquilt", "--version").stdout
    assert said == f"torchquilt {version('torchquilt')}\n"


@pytest.mark.parametrize("layer", LAYERS)
def test_imports_point_down(layer):
    for path in (TOOL / layer).rglob("*.py"):
        # These run in the Python of the torch under test, which does not have the tool.
        is_inside = "inside" in path.relative_to(TOOL).parts
        allowed = [] if is_inside else LAYERS[: LAYERS.index(layer) + 1]
        assert set(packages_imported(path)) <= set(allowed), path
