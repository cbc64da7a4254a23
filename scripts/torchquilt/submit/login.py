"""ghstack's login, read and never written: its own reader would start a login, and save one."""

import configparser
import contextlib
from dataclasses import dataclass, field
from pathlib import Path

import ghstack.config

from torchquilt.system import QuiltError, Refusal


@dataclass(frozen=True)
class Login:
    file: str
    host: str
    remote: str
    user: str | None
    token: str | None = field(repr=False)
    proxy: str | None = field(repr=False)
    reviewer: str | None
    label: str | None

    def missing(self, why: str) -> QuiltError:
        return Refusal(
            f"{why}, and ghstack has no login",
            f"{self.file} must give github_username and github_oauth",
            advice="To log in, run ghstack once in a clone, or add those "
            "two lines under [ghstack].\nWithout push rights, use --branches.",
        )


def read_login(checkout: Path, *, wanted: bool) -> Login:
    """Unless it is `wanted`, only the settings are read, and there is no token."""
    with contextlib.chdir(checkout):
        file, _ = ghstack.config.find_config_path()
    parser = configparser.ConfigParser(interpolation=None)
    try:
        parser.read(file)
    except (configparser.Error, ValueError):
        # The parser's own message quotes the line, which may be the token.
        raise Refusal(
            f"cannot read {file}", advice="It must be lines of KEY = VALUE under [ghstack]."
        ) from None
    settings = dict(parser["ghstack"]) if parser.has_section("ghstack") else {}
    host = settings.get("github_url", "github.com")
    user, token = settings.get("github_username"), settings.get("github_oauth")
    if wanted and settings and not token:
        # ghstack leaves the token out of its file when it takes the one of GitHub's own tool.
        token, gh_user, _ = ghstack.config.get_gh_cli_credentials(host)
        user = user or gh_user
    return Login(
        file,
        host,
        settings.get("remote_name", "origin"),
        user,
        token if wanted else None,
        *map(settings.get, ("proxy", "reviewer", "label")),
    )
