"""What forking.py's server does once, so that no fork has to."""

import argparse
import gc
import importlib
import pkgutil

from torchquilt import cli

# submit's tests run in their own process, and ghstack would make every fork slower.
commands = [module.name for module in pkgutil.iter_modules(cli.__path__, "torchquilt.cli.")]
for name in ["pytest", "forking", "tomlkit", "rich.progress", *commands]:
    if not name.endswith(".submit"):
        importlib.import_module(name)
argparse.ArgumentParser().parse_args([])  # Its first use imports more, and compiles patterns.
# The collector would walk, and so copy, all that was imported.
gc.freeze()
