"""Every request to GitHub and every call of ghstack, with their errors made ours."""

import asyncio
import io
from collections.abc import Callable, Coroutine, Iterator, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from typing import Any, TypeVar

import aiohttp
import ghstack.github_real
import ghstack.github_utils
import ghstack.shell
import ghstack.submit
from ghstack.github import GitHubEndpoint

from torchquilt.submit.clone import MAIN, Clone, without_passwords
from torchquilt.submit.login import Login
from torchquilt.system import QuiltError, Refusal, git

T = TypeVar("T")

RERUN = "run the same command again: it goes on from here, and opens nothing twice."
STACK_LIST = ghstack.submit.RE_STACK
EMPTY_STACK_LIST = f"{ghstack.submit.STACK_HEADER}:\n* (to be filled)\n"
_BY_BRANCH = """
query ($owner: String!, $name: String!, $ref: String!) {
  repository(owner: $owner, name: $name) {
    ref(qualifiedName: $ref) { associatedPullRequests(first: 20) { nodes { number } } }
  }
}"""


class _Shell(ghstack.shell.Shell):
    """Sends ghstack's git commands through ours, which keeps their output and shuts out hooks."""

    def __init__(self, repo: git.Repo) -> None:
        super().__init__(quiet=True, cwd=str(repo.root))
        self._repo = repo

    async def agit(self, *args: str, **kwargs: Any) -> Any:
        await asyncio.sleep(0)  # Where an interrupt gets through.
        stdin, env = kwargs.get("input", ""), kwargs.get("env", {})
        try:
            output = self._repo.run_for_ghstack(args, stdin, env)
        except git.GitError:
            await asyncio.sleep(0)
            if kwargs.get("exitcode"):
                return False
            raise
        return True if kwargs.get("exitcode") else output


@dataclass
class _Watched(GitHubEndpoint):
    """Reports each step that cannot be taken back, the moment that ghstack has taken it."""

    inner: GitHubEndpoint
    opened: Callable[[int], None]
    pushed: Callable[[], None]

    async def graphql(self, query: str, **kwargs: Any) -> Any:
        return await self.inner.graphql(query, **kwargs)

    async def arest(self, method: str, path: str, **kwargs: Any) -> Any:
        answer = await self.inner.arest(method, path, **kwargs)
        if method == "post" and path.endswith("/pulls"):
            self.opened(answer["number"])
        return answer

    def push_hook(self, refName: Sequence[str]) -> None:
        self.inner.push_hook(refName)
        if any(refspec.endswith("/orig") for refspec in refName):
            self.pushed()


class GitHub:
    """Made by `connect`."""

    def __init__(
        self, clone: Clone, login: Login, endpoint: GitHubEndpoint, runner: asyncio.Runner
    ) -> None:
        self._clone, self._login, self._endpoint, self._runner = clone, login, endpoint, runner
        self.user = str(login.user)
        naming = ghstack.github_utils.get_github_repo_name_with_owner(
            sh=_Shell(clone.repo), github_url=login.host, remote_name=clone.remote
        )
        try:
            found = runner.run(naming)
        except RuntimeError:
            raise Refusal(
                f"the remote {clone.remote} of {clone.root} is not a repository on {login.host}",
                advice="Name upstream's remote with --remote NAME.",
            ) from None
        self._names = {"owner": found["owner"], "name": found["name"]}
        self.repository = "{owner}/{name}".format(**self._names)
        query = "query ($owner: String!, $name: String!) "
        query += "{ repository(owner: $owner, name: $name) { isFork } }"
        if self._query(query)["isFork"]:
            raise Refusal(
                f"the remote {clone.remote} is a fork, {self.repository}, which ghstack refuses",
                advice="Name upstream's remote with --remote NAME, and "
                "add --branches if you cannot push there.",
            )

    def url(self, number: int) -> str:
        return f"https://{self._login.host}/{self.repository}/pull/{number}"

    def pull_request(self, number: int) -> dict[str, Any]:
        return dict(self._rest("get", f"pulls/{number}"))

    def numbers_for(self, branch: str) -> list[int]:
        """The pull requests, open or closed, whose head is `branch`."""
        ref = self._query(_BY_BRANCH, ref=f"refs/heads/{branch}")["ref"]
        return [node["number"] for node in ref["associatedPullRequests"]["nodes"]] if ref else []

    def open(self, branches: str, title: str, body: str) -> int:
        """On the head and the base that an interrupted ghstack has pushed."""
        refs = {"head": f"{branches}/head", "base": f"{branches}/base"}
        return int(self._rest("post", "pulls", title=title, body=body, **refs)["number"])

    def reword(self, number: int, title: str, body: str) -> None:
        self._rest("patch", f"pulls/{number}", title=title, body=body)

    def push(self, commits: dict[str, str]) -> None:
        with self._explaining():
            self._clone.repo.push(self._clone.remote, commits)

    def submit(self, tip: str, opened: Callable[[int], None], pushed: Callable[[], None]) -> None:
        """Run ghstack on the commits up to `tip`. It opens pull requests from the bottom up."""
        login = self._login
        with (
            self._clone.repo.second_head(self._clone.folder / "ghstack", tip) as repo,
            redirect_stdout(io.StringIO()),
        ):
            submitting = ghstack.submit.main(
                msg="Update",
                username=self.user,
                github=_Watched(self._endpoint, opened, pushed),
                sh=_Shell(repo),
                github_url=login.host,
                remote_name=self._clone.remote,
                base_opt=MAIN,
                direct_opt=False,
                reviewer=login.reviewer,
                label=login.label,
            )
            self._wait(submitting)

    def _query(self, query: str, **variables: str) -> Any:
        answer = self._wait(self._endpoint.graphql(query, **self._names, **variables))
        return answer["data"]["repository"]

    def _rest(self, method: str, path: str, **fields: str) -> Any:
        return self._wait(self._endpoint.arest(method, f"repos/{self.repository}/{path}", **fields))

    def _wait(self, coroutine: Coroutine[Any, Any, T]) -> T:
        with self._explaining():
            return self._runner.run(coroutine)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except git.GitError as error:
            said = self._redacted(error.details[0])
            if not error.problem.startswith("git push"):
                raise QuiltError(error.problem, said, advice=error.advice) from None
            raise QuiltError(
                f"the push to {self.repository} was rejected",
                *said.splitlines()[:12],
                advice=f"Remove that cause, then {RERUN}\n"
                f"Without push rights, run: {self._clone.submit('--branches')}",
            ) from None
        except (RuntimeError, ValueError, TimeoutError, aiohttp.ClientError) as error:
            raise QuiltError(
                f"ghstack could not go on with {self.repository}",
                self._redacted(str(error) or type(error).__name__),
                advice=f"Check the network and the login in {self._login.file}, then {RERUN}",
            ) from None

    def _redacted(self, text: str) -> str:
        return without_passwords(text).replace(str(self._login.token), "<token>")


@contextmanager
def connect(clone: Clone, login: Login) -> Iterator[GitHub]:
    endpoint = ghstack.github_real.RealGitHubEndpoint(
        oauth_token=login.token, github_url=login.host, proxy=login.proxy
    )
    with asyncio.Runner() as runner:
        try:
            yield GitHub(clone, login, endpoint, runner)
        finally:
            # Only an endpoint that uses the network has a session to close.
            if close := getattr(endpoint, "aclose", None):
                runner.run(close())
