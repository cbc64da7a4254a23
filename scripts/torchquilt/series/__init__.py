"""The patches/ folder, read and written."""

from torchquilt.series.diffs import FileDiff, change_digest, is_python_source, joined, parse_diffs
from torchquilt.series.folder import default_folder, load_series, unwritten, write_series
from torchquilt.series.model import RESULTS, STOCK_HASHES, Forms, Role, Series, form_path
from torchquilt.series.order import Entry, range_for
from torchquilt.series.patch import Patch, Review, parse_patch, with_status, with_trailers
from torchquilt.series.releases import Release, nearest, python_of
