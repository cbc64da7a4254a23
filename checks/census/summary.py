"""Counts the census's outcomes."""

from collections import Counter

from census import record


def cases_by_outcome(marks):
    return Counter(record.outcome(mark) for text in marks.values() for mark in text)


def ops_with(marks, *outcomes):
    return {
        name for (name, _), text in marks.items() if set(map(record.outcome, text)) & {*outcomes}
    }


def line(marks):
    counts = cases_by_outcome(marks)
    return ", ".join(f"{counts[outcome]} {outcome}" for outcome in ("right", *record.MARKS))
