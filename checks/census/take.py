"""Takes the census on the torch that runs it: __main__.py starts it there."""

import argparse
import json
import re
import sys
from contextlib import closing
from functools import partial
from pathlib import Path

import torch

from census import record
from census.subjects import all_subjects
from census.worker import HAS_SWITCH, Worker
from ranks import Lost, Ranks

TIMEOUT = 120
# What a collective and item() say when another rank does not come.
WAITED = re.compile("Timed out|did not make")


def _judge(ranks, index, switch):
    """The outcome, the number of collectives, and the reason."""
    errors, counts, specs = zip(*ranks.call("run", index, switch), strict=True)
    error = next(filter(None, errors), None)
    if len(set(counts)) > 1 or any(WAITED.search(e or "") for e in errors):
        raise Lost("hangs", f"the ranks issued {counts} collectives. {error}")
    if all(errors):
        return "refused", 0, error
    if error:
        return "hung", 0, f"only some ranks raised {error}"
    if any(other != specs[0] for other in specs):
        return "wrong", 0, f"the ranks disagree: {specs}"
    if problem := next(filter(None, ranks.call("inspect")), None):
        return "wrong", 0, problem
    verdicts = ranks.call("compare")
    kind, reason = next((verdict for verdict in verdicts if verdict[0]), (None, ""))
    if kind == "error":
        if any(other != kind or "Timed out" in text for other, text in verdicts):
            raise Lost("hangs", f"full_tensor() raised {reason}")
        outcome = "outdated view" if "Take the view again" in reason else "refused"
        return outcome, 0, f"full_tensor() raised {reason}"
    return kind or "right", counts[0], reason


def _outcomes(ranks, name, seed, skipped):
    def judge(index, switch):
        try:
            return _judge(ranks, index, switch)
        except Lost as lost:
            ranks.close()
            ranks.call("load", name, seed)
            return "hung", 0, str(lost)

    try:
        labels = ranks.call("load", name, seed)[0]
    except Lost as lost:
        ranks.close()
        yield {"case": "plain tensors", "outcome": "hung", "collectives": 0, "reason": str(lost)}
        return
    for index, label in enumerate(labels):
        if index in skipped:
            continue
        outcome, collectives, reason = judge(index, False)
        if outcome == "refused" and HAS_SWITCH:
            second, _, why = judge(index, True)
            if second == "right":
                outcome = "needs switch"
            elif second != "refused":
                outcome, reason = second, f"with the switch on: {why}"
        yield {"case": label, "outcome": outcome, "collectives": collectives, "reason": reason}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("log", type=Path, help="where results go; subjects in it are not run again")
    parser.add_argument("--unless-right", type=Path, metavar="LOG", help="skip its right cases")
    record.add_selection(parser)
    args = parser.parse_args()
    subjects = all_subjects()
    names = record.selected(subjects, args)
    if not names:
        sys.exit(f"No op is named {' or '.join(args.only)}. The names are in {record.FOLDER}.")
    done = record.read_log(args.log)
    other = record.read_log(args.unless_right) if args.unless_right else {}
    print(f"torch {torch.__version__}: {len(names)} ops, results in {args.log}", flush=True)
    for mesh_ndim in (1, 2):
        with closing(Ranks(2**mesh_ndim, partial(Worker, mesh_ndim, subjects), TIMEOUT)) as ranks:
            for name in (name for name in names if (name, mesh_ndim) not in done):
                earlier = other.get((name, mesh_ndim), [])
                right = {i for i, case in enumerate(earlier) if case["outcome"] == "right"}
                if args.unless_right and len(right) == len(earlier):
                    continue
                cases = list(_outcomes(ranks, name, args.seed, right))
                with args.log.open("a") as log:
                    # The leading newline ends a line that an interrupt has cut short.
                    log.write("\n" + json.dumps({"name": name, "mesh": mesh_ndim, "cases": cases}))
                print(f"{name} {mesh_ndim}-D {record.encode(cases)}", flush=True)


if __name__ == "__main__":
    main()
