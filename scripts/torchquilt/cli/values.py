"""Option values: from what the user types to what the commands take."""

import argparse
import re


def count(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number above 0")
    return int(text)


def seconds(text: str) -> float:
    if not re.fullmatch(r"\d*\.?\d+", text) or not float(text):
        raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds above 0")
    return float(text)


def shard(text: str) -> tuple[int, int]:
    match = re.fullmatch(r" *(\d+) */ *(\d+) *", text)
    if not match or not 1 <= int(match[1]) <= int(match[2]):
        raise argparse.ArgumentTypeError(f"{text!r} is not I/N with I from 1 to N, such as 1/4")
    return int(match[1]), int(match[2])


def architectures(text: str) -> list[str]:
    """As TORCH_CUDA_ARCH_LIST spells them, from that or from nvcc's 90 and sm_90."""
    found = []
    for word in re.split(r"[\s,;]+", text.strip(" ,;")):
        if not (match := re.fullmatch(r"(?i)(?:sm_?)?(\d+)\.?(\d[af]?)(\+PTX)?", word)):
            raise argparse.ArgumentTypeError(f"{word!r} is not an architecture, such as 8.0,9.0")
        found.append(f"{match[1]}.{match[2].lower()}{'+PTX' if match[3] else ''}")
    return found
