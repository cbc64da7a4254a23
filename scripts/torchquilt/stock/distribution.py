"""The metadata of a built torch, in a wheel or installed: its version and its RECORD."""

import base64
import csv
import hashlib
import io
import re
from pathlib import Path

from packaging.version import InvalidVersion, Version

from torchquilt.system import Draft, Files, Reader, Refusal

VERSION_PY = "torch/version.py"
_VERSION_LINE = re.compile(rb"""^(__version__\b[^=\n]*= *['"])([^'"]+)""", re.MULTILINE)


def read_version(read: Reader, where: object, *, built: bool = False) -> str:
    """What a torch calls itself: sources have a version.txt, and built ones a version.py."""
    match = _VERSION_LINE.search(read(VERSION_PY) or b"")
    # Other packages leave a version.txt in site-packages.
    text = (not built and read("version.txt")) or (match[2] if match else b"")
    version = text.decode("utf-8-sig", "replace").strip()
    try:
        Version(version)
    except InvalidVersion:
        raise Refusal(
            f"{where} has no torch version in version.txt or {VERSION_PY}",
            advice="Name a PyTorch checkout, source tree, environment "
            "or wheel: torchquilt status TARGET",
        ) from None
    return version


def read_commit(files: Files) -> str:
    match = re.search(rb"""^git_version\b.*['"](\w+)['"]""", files.read(VERSION_PY) or b"", re.M)
    return match[1].decode() if match else ""


def local_version(version: str, part: str) -> str:
    """With one more part after the +, so that it still satisfies torch==RELEASE."""
    return str(Version(f"{version}{'.' if '+' in version else '+'}{part}"))


def set_version_py(draft: Draft, version: str) -> None:
    source = _VERSION_LINE.sub(lambda m: m[1] + version.encode(), draft.read(VERSION_PY) or b"")
    draft.write(VERSION_PY, source)


def dist_version(dist_info: str) -> str:
    return dist_info.removeprefix("torch-").removesuffix(".dist-info")


def wheel_name(former: Path, dist_info: str) -> str:
    return f"torch-{dist_version(dist_info)}-{former.name.split('-', 2)[2]}"


def rename(draft: Draft, dist_info: str, version: str) -> str:
    """Give the distribution another version. Returns its new dist-info folder."""
    renamed = f"torch-{version}.dist-info"
    if renamed == dist_info:
        return dist_info
    for path in draft.under(dist_info):
        data, name = draft.read(path) or b"", path.removeprefix(dist_info + "/")
        draft.write(path, None)
        if name == "METADATA":
            data = re.sub(rb"(?m)^Version: \S+", b"Version: " + version.encode(), data, count=1)
        # These vouch for the former contents: where they came from, and their signatures.
        if name not in ("direct_url.json", "RECORD.jws", "RECORD.p7s"):
            draft.write(f"{renamed}/{name}", data)
    return renamed


def recorded_hashes(files: Files, dist_info: str) -> dict[str, str]:
    return {
        path: base64.urlsafe_b64decode(row[1].removeprefix("sha256=") + "=").hex()
        for path, row in _rows(files, dist_info).items()
        if row[1].startswith("sha256=")
    }


def update_record(draft: Draft, dist_info: str) -> None:
    """Make RECORD true of all that the draft has written."""
    record = f"{dist_info}/RECORD"
    rows = _rows(draft, dist_info)
    for path, data in draft.written().items():
        if data is None:
            rows.pop(path, None)
        elif path == record:
            rows[path] = [path, "", ""]
        else:
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=")
            rows[path] = [path, f"sha256={digest.decode()}", str(len(data))]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows(row for _, row in sorted(rows.items()))
    draft.write(record, text.getvalue().encode())


def _rows(files: Files, dist_info: str) -> dict[str, list[str]]:
    lines = (files.read(f"{dist_info}/RECORD") or b"").decode().splitlines()
    return {row[0]: row for row in csv.reader(lines) if len(row) == 3}
