"""Write a work tree's commits back to patches/."""

from torchquilt.author import WorkTree, exported_from, work_folder
from torchquilt.cli.options import Call, Parser
from torchquilt.series import Series, unwritten, write_series
from torchquilt.system import QuiltError, Refusal, lock_name, scratch


def add_options(sub: Parser) -> None:
    sub.release()
    sub.flag("--check", "write nothing; fail if it would")
    sub.words("--reviewed", "these ports are up to date as they are")


def run(args: Call) -> None:
    series, release = args.series, args.chosen_release()
    has_tree = (root := work_folder(series, release)).exists()
    if not (has_tree or args.check):
        advice = f"To make one: torchquilt edit --release {release.name}"
        raise QuiltError(f"there is no work tree at {root}", advice=advice)
    with lock_name(root) if has_tree else scratch() as folder:
        tree = WorkTree(args.cache, release, folder / "tree" if folder else root)
        if not has_tree:
            tree.edit(series)
        exported = exported_from(tree, series, args.reviewed)
        if not args.check:
            return save(tree, series, exported)
    if changes := unwritten(exported):
        verbs = ["export"] if has_tree else ["edit", "export"]
        remedy = " && ".join(f"torchquilt {verb} --release {release.name}" for verb in verbs)
        raise Refusal("an export would change patches/", *changes, advice=f"Run: {remedy}")
    print(f"An export for {release.name} changes nothing")


def save(tree: WorkTree, old: Series, new: Series) -> None:
    changes = write_series(old, new)
    tree.mark_exported(new)
    for path, data in changes.items():
        print(f"{'removed' if data is None else 'wrote'} patches/{path}")
    if tree.release in old.releases:
        kept = {patch.name for patch in new.stack(tree.release)}
        for patch in old.stack(tree.release):
            if patch.name not in kept:
                print(f"{patch.name} is no longer applied to {tree.release.name}")
    if not changes:
        print("patches/ is unchanged")
