"""Targets that take the series: a checkout, a source tree, an environment, a wheel."""

from torchquilt.apply.checkout import Checkout
from torchquilt.apply.commits import TRAILER, commit_patch, read_trailer, without_trailer
from torchquilt.apply.laying import apply_to_draft, described, explaining_misfit, for_wheel, lay
from torchquilt.apply.overlay import Overlay, Status
from torchquilt.apply.places import result_digest
from torchquilt.apply.stamp import INIT_PY, stack_digest, unstamped
from torchquilt.apply.target import Tree, open_target
from torchquilt.apply.wheel import check_wheel, open_wheel, repack, rewrite
