"""Show the cache of wheels, environments and results, or free it."""

from torchquilt.cli.options import Call, Parser
from torchquilt.system import Cache, QuiltError, uv


def add_options(sub: Parser) -> None:
    sub.release("with --free: only this release")
    sub.flag("--free", "remove what the cache holds")


def run(args: Call) -> None:
    if args.free:
        if args.release and args.release not in args.cache.usage():
            raise QuiltError(
                f"the cache holds nothing for {args.release}", advice="See: torchquilt cache"
            )
        free_cache(args.cache, args.release)
    usage = args.cache.usage()
    print(args.cache.root)
    for name, size in [*usage.items(), ("total", sum(usage.values()))]:
        print(f"  {name:12}{size / 1e6:10,.0f} MB")
    if usage and not args.free:
        print("To free it: torchquilt cache --free [--release R]")


def free_cache(cache: Cache, release: str | None) -> None:
    cache.free(release)
    # Environments that remain keep their files, which are hard links.
    uv.clean_cache(cache)
