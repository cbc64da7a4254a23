"""Change the series: edit, export, port and check."""

from torchquilt.author.check import problems_of
from torchquilt.author.export import exported_from, with_commits
from torchquilt.author.following import stock_hashes
from torchquilt.author.merging import Edits, Source, edits_between, exactly, fit, merge
from torchquilt.author.newrelease import from_commit
from torchquilt.author.port import Port, worth_trying
from torchquilt.author.worktree import WorkTree, work_folder
