"""patches/changed-tests.toml: upstream's tests that pin what a patch changes on purpose."""

import tomllib

from torchquilt.series import Release, Series
from torchquilt.system import QuiltError, of_format, parsing

NAME = "changed-tests.toml"
FORMAT = 1


def excuses(series: Series, release: Release) -> dict[str, str]:
    """The reason by test id, for the patches that `release` gets."""
    path = series.folder / NAME
    if not path.exists():
        return {}
    advice = "Correct the file, then run: torchquilt suite"
    with parsing(f"cannot read patches/{NAME}", advice, QuiltError):
        table = of_format(tomllib.loads(path.read_text("utf-8-sig")), FORMAT)
        if unknown := sorted(table.keys() - {"format", "test"}):
            raise ValueError(f"{unknown[0]} is unknown: each entry starts with [[test]]")
        rows = [
            [row[key].strip() for key in ("id", "patch", "reason")] for row in table.get("test", [])
        ]
        for test, patch, reason in rows:
            if "::" not in test:
                raise ValueError(f"{test!r} is not the id of one test, as the suite prints it")
            if patch not in series.entries:
                raise ValueError(f"{test} names the patch {patch!r}, which is not in the series")
            if not reason:
                raise ValueError(f"{test} has no reason")
    return {
        test.removeprefix("test/"): f"{patch}: {' '.join(reason.split())}"
        for test, patch, reason in rows
        if series.is_patched(patch, release)
    }
