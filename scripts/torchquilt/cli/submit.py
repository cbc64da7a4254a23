"""Preview the series as stacks of pull requests on upstream's main, or send them."""

import sys
from contextlib import nullcontext
from textwrap import indent

from torchquilt.author import work_folder
from torchquilt.cli.options import Call, Parser
from torchquilt.submit import wording
from torchquilt.submit.branches import STACK, Branches, plain
from torchquilt.submit.clone import MAIN, Clone
from torchquilt.submit.github import RERUN, GitHub, connect
from torchquilt.submit.login import read_login
from torchquilt.submit.planning import Item, Options, Plan, Planner
from torchquilt.submit.sending import Sender
from torchquilt.system import QuiltError, lock_name

_DONE = {"open": "opened", "update": "updated", "leave": "left"}


def add_options(sub: Parser) -> None:
    sub.checkout("a git clone of PyTorch", nargs=None)
    sub.only()
    action = sub.add_mutually_exclusive_group()
    action.add_argument("--send", action="store_true", help="open and update the pull requests")
    action.add_argument(
        "--pull", action="store_true", help="bring review's changes into patches/; send nothing"
    )
    action.add_argument(
        "--branches", action="store_true", help="a plain branch per independent patch, for a fork"
    )
    sub.flag(
        "--force", "overwrite a newer pull request; with --pull, overwrite our own changes with it"
    )
    sub.flag("--no-rebase", "stay on the commit of main that is recorded")
    sub.add_argument("--remote", metavar="NAME", help="upstream's (default: ghstack's, or origin)")


def run(args: Call) -> None:
    series = args.series
    series.named(args.only or ())
    acting = args.send or args.pull or args.branches
    if acting:
        work_folder(series, series.default)
    if not ((root := args.checkout) / ".git").exists():
        raise QuiltError(
            f"{root} is not a git checkout",
            advice="Name the top folder of a clone of PyTorch: torchquilt submit CHECKOUT",
        )
    login = read_login(root, wanted=not args.branches)
    logged_in = login.user and login.token
    if args.send and not logged_in:
        raise login.missing("--send opens pull requests")
    clone = Clone(root, args.remote or login.remote)
    chosen = Options(args.only, args.pull, args.branches, args.force, not args.no_rebase)
    with lock_name(clone.folder), connect(clone, login) if logged_in else nullcontext() as github:
        del args.series  # Another submit may have held the lock.
        series = args.series
        branches = Branches(clone)
        planner = Planner(args.cache, clone, branches, login, github, chosen)
        plan = planner.plan(series)
        if not acting:
            _preview(args, clone, plan)
            return
        planner.require_movable(plan)
        sender = Sender(args.cache, clone, branches, series, plan)
        sender.record()
        _print_notes(clone, plan)
        try:
            if args.branches:
                _make_branches(clone, plan, sender)
            else:
                sender.write_stack()
                _send(plan, sender, github if args.send else None)
        finally:
            if changed := len(sender.changes):
                print(f"Files changed in patches/: {changed}. Run make docs check, and commit.")


def _print_notes(clone: Clone, plan: Plan) -> None:
    print(f"On {clone.main} at {plan.base.commit[:12]} (torch {plan.base.name})")
    for name, commit in plan.landed.items():
        print(f"landed    {name}: as {commit[:12]}, and is a backport from now on")
    for name, copy in plan.revised.items():
        home = plan.series.home(name).name
        reach = f", for {MAIN} only: {home} keeps its form" if name in plan.main_only else ""
        print(f"revised   {name}: from {copy.where}{reach}")
    for name, why in plan.left_out.items():
        review = plan.series.main(name).review
        if review and review.url not in why:
            why += f" ({review.url})"
        print(f"left out  {name}: {why}")


def _line(verb: str, item: Item, url: str | None) -> str:
    return " ".join(filter(None, [f"{verb:9}", item.name, url, item.why and f"({item.why})"]))


def _preview(args: Call, clone: Clone, plan: Plan) -> None:
    _print_notes(clone, plan)
    for item in plan.items:
        if len(plan.stacks) > 1 and any(item is stack[0] for stack in plan.stacks):
            print(f"\nThe stack of {plan.series.entries[item.name].topic or 'no topic'}:")
        stat = clone.repo.diffstat(item.carried.parent, item.carried.tree)
        print("\n" + _line(item.action, item, item.pull.url if item.pull else None))
        print(indent(f"{item.title}\n\n{wording.body(item.carried.patch)}\n\n{stat}", "    "))
    counts = [f"{sum(item.action == verb for item in plan.items)} to {verb}" for verb in _DONE]
    flags = ["--only", *args.only] if args.only else []
    flags += [flag for flag, on in (("--force", args.force), ("--no-rebase", args.no_rebase)) if on]
    print(f"\n{', '.join(counts)}. This was a preview. Next: {clone.submit(*flags, '--send')}")


def _send(plan: Plan, sender: Sender, github: GitHub | None) -> None:
    if github is None:
        print(f"Nothing was sent. The stack is on the branch {STACK}.")
        return
    try:
        sender.send(github)
    except KeyboardInterrupt:
        print(f"The stack may be sent only in part. To finish, {RERUN}", file=sys.stderr)
        raise
    for item in plan.items:
        review = sender.series.main(item.name).review
        print(_line(_DONE[item.action], item, review.url if review else None))
    print(f"The stack is on the branch {STACK}." if plan.items else "There is nothing to submit.")


def _make_branches(clone: Clone, plan: Plan, sender: Sender) -> None:
    for item in plan.items:
        body = sender.write_plain(item)
        print(f"branch    {plain(item.name)}\n    title: {item.title}\n    body:  {body}")
    if plan.items:
        first = plain(plan.items[0].name)
        push = clone.repo.command("push", "--force-with-lease", "YOUR_FORK", first)
        print(f"Push each, and open its pull request: {push}")
    else:
        print("There is nothing to submit.")
