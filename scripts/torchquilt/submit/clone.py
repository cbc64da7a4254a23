"""The user's clone of PyTorch. Its objects and our own refs change; its files never do."""

import re
from pathlib import Path

from torchquilt.system import Refusal, command, git

MAIN = "main"


def without_passwords(text: str) -> str:
    """A remote's URL may hold a token, and git and ghstack quote it."""
    return re.sub(r"(?<=://)[^/\s]*@", "", text)


class Clone:
    def __init__(self, root: Path, remote: str) -> None:
        self.root, self.remote, self.main = root, remote, f"{remote}/{MAIN}"
        self.repo = git.Repo(root, own=False)
        if remote not in self.repo.remotes():
            raise Refusal(
                f"{root} has no remote {remote}, so it is not a clone of upstream",
                advice="Name upstream's remote with --remote NAME; "
                f"see: {self.repo.command('remote')}",
            )
        self.folder = self.repo.common_folder() / "torchquilt"
        """What we keep in the clone."""

    def fetch(self, branches: str) -> dict[str, tuple[str, str]]:
        """By name, the commit and the tree of one of the remote's branches, or of `PREFIX/*`."""
        try:
            self.repo.fetch(self.remote, branches)
        except git.GitError as error:
            raise Refusal(
                f"cannot fetch {branches} from {self.remote}",
                without_passwords(error.details[0]),
                advice=f"Try: {self.repo.command('fetch', self.remote, MAIN)}",
            ) from None
        prefix = f"refs/remotes/{self.remote}/"
        refs = self.repo.refs(prefix + branches.removesuffix("/*"))
        return {ref.removeprefix(prefix): tip for ref, tip in refs.items()}

    def submit(self, *words: object) -> str:
        """Our own command for advice."""
        remote = () if self.remote == "origin" else ("--remote", self.remote)
        return command("torchquilt", "submit", self.root, *remote, *words)
