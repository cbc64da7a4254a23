"""A shallow clone of a release's recorded commit, with its submodules."""

import os
from pathlib import Path

from torchquilt.series import Release
from torchquilt.system import QuiltError, git, log

UPSTREAM = "https://github.com/pytorch/pytorch.git"


def clone(url: str, release: Release, root: Path) -> None:
    """`root` appears only when it is whole. An interrupted clone goes on from where it was."""
    partial = root.with_name(f".{root.name}.partial")
    partial.mkdir(exist_ok=True)
    url = os.path.abspath(url) if os.path.exists(url) else url
    repo = git.Repo(partial, own=False)
    try:
        log.info("Cloning %s at %s into %s", url, release.commit[:12], root)
        repo.fetch_commit(url, release.commit, branch="torchquilt")
        log.info("Fetching its submodules")
        repo.update_submodules()
    except git.GitError as error:
        raise QuiltError(
            f"cannot clone torch {release.name} from {url}",
            *error.details[0].splitlines()[-5:],
            advice="Run the command again, name a mirror with --upstream URL, "
            "or bring a clone: torchquilt build CHECKOUT",
        ) from error
    partial.replace(root)
