"""Apply the series to PyTorch's sources, and compile them into a wheel."""

import os
import shutil
import signal
import time
from dataclasses import fields
from functools import partial
from pathlib import Path

from packaging.version import Version

from torchquilt.apply import Checkout, Tree, open_target
from torchquilt.build import preflight
from torchquilt.build.clone import UPSTREAM, clone
from torchquilt.build.compiling import Compilation
from torchquilt.build.label import absent, label
from torchquilt.build.plan import Options, Plan, make_plan
from torchquilt.build.smoke import try_out
from torchquilt.cli.options import Call, Parser, architectures
from torchquilt.system import Cache, QuiltError, atomically, faulty, lock_name, log, uv


def add_options(sub: Parser) -> None:
    sub.release("default: that of CHECKOUT, or the default one")
    sub.checkout("PyTorch's sources (default: a clone of the recorded commit, in ./pytorch-R)")
    device = sub.add_mutually_exclusive_group()
    choose = partial(device.add_argument, dest="cuda", action="store_const")
    choose("--cuda", const=True, help="the default, where there is a toolkit")
    choose("--cpu", const=False, help="with gloo, and no CUDA")
    sub.add_argument("--arch", type=architectures, metavar="LIST", help="such as 8.0,9.0+PTX")
    sub.add_argument("--nccl", choices=["bundled", "system"], help="default: bundled")
    sub.jobs("default: by cores and memory")
    sub.flag("--quick", "unoptimised, and without extras")
    sub.add_argument(
        "--with",
        dest="packages",
        action="append",
        default=[],
        metavar="PACKAGE",
        help="install it for the build, such as mkl-static",
    )
    sub.add_argument("--python", metavar="PYTHON", help="a version or a path (default: this one)")
    sub.add_argument("--out", type=Path, default=Path("dist"), metavar="DIR", help="default: dist")
    sub.add_argument("--disk", type=float, metavar="GB", help="the space that the build needs")
    sub.add_argument("--upstream", default=UPSTREAM, metavar="URL", help="where to clone from")
    sub.flag("--check", "see whether it could start, and stop")
    sub.flag("--force", "go on despite edits, or a build of your own")


def run(args: Call) -> None:
    series, python = args.series, _python(args.cache, args.python or uv.RUNNING_PYTHON)
    if args.cuda is False and (args.arch or args.nccl):
        raise QuiltError("--arch and --nccl are for CUDA", advice="Leave them out, or --cpu.")
    # A background job inherits this signal ignored, and ninja is stopped with it.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if not (root := args.checkout):
        release = series.release(args.release)
        with lock_name(root := Path.cwd() / f"pytorch-{release.name}"):
            if not root.exists():
                # A clone takes long, so what the machine lacks is named first.
                plan = _checked_plan(args, root, release.version, python)
                if args.check:
                    preflight.warn(plan, root)
                    print(f"Would clone torch {release.name} and build for {plan.describe()}")
                    return
                clone(args.upstream, release, root)
    if not all((root / name).exists() for name in ("CMakeLists.txt", "torch")):
        raise QuiltError(
            faulty(root, "does not hold PyTorch's sources"),
            advice="Name a checkout, or none to have one cloned: torchquilt build",
        )
    with open_target(root) as target:
        _build_target(args, target, python)


def _build_target(args: Call, target: Checkout | Tree, python: Path) -> None:
    cache, series = args.cache, args.series
    start, status = time.monotonic(), target.status()
    release = series.release(args.release) if args.release else target.release(series)
    # A release's sources say 2.6.0a0, but its wheel must satisfy torch==2.6.0.
    version = release.version if release.is_of_line(own := Version(status.version)) else own
    plan = _checked_plan(args, target.root, version, python)
    preflight.warn(plan, target.root)
    stack = series.stack(release)
    # With the series in place, work that is not yet committed is built as it stands.
    recorded = [*status.digests.items()] == [(patch.name, patch.digest) for patch in stack]
    pending = False
    if not recorded or absent(target.root, stack):
        changed = target.apply(series, release, stack, check=args.check, force=args.force)
        pending = changed and args.check
    if not pending and (undone := absent(target.root, stack)):
        raise QuiltError(
            f"your changes in {target.root} undo {', '.join(undone)}",
            advice="Drop those changes, or take the patch out of patches/series. "
            "Then run the command again.",
        )
    what = f"torch {version} with {len(stack)} patches for {plan.describe()}"
    if args.check:
        print(f"Would build {what}")
        return
    args.out.mkdir(parents=True, exist_ok=True)
    log.info("Building %s", what)
    wheel = label(Compilation(cache, release, target.root, plan, python).run(), stack, release)
    log.info("Trying the wheel")
    for line in try_out(cache, wheel, plan, python):
        log.info("  %s", line)
    with lock_name(path := args.out / wheel.name), atomically(path) as unfinished:
        shutil.move(wheel, unfinished)
    log.info("Built in %d min %d s", *divmod(time.monotonic() - start, 60))
    print(path)


def _checked_plan(args: Call, root: Path, version: Version, python: Path) -> Plan:
    chosen = Options(**{field.name: getattr(args, field.name) for field in fields(Options)})
    plan = make_plan(chosen, root, version, os.environ)
    preflight.require(plan, root, version, python)
    return plan


def _python(cache: Cache, wanted: str) -> Path:
    request = os.path.abspath(wanted) if os.sep in wanted else wanted
    if found := uv.find_python(cache, request):
        return found
    advice = "Name an installed one by its version or its path: --python 3.12"
    raise QuiltError(f"there is no Python {wanted}", advice=advice)
