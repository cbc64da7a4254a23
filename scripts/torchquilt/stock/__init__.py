"""Official wheels and their sources."""

from torchquilt.stock.distribution import VERSION_PY, read_commit, read_version, wheel_name
from torchquilt.stock.download import fetch, native_wheel, offers
from torchquilt.stock.sources import has_sources, open_sources, python_files, take_snapshot
