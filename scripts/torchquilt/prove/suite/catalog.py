"""Which of upstream's tests are in the suite."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path


@dataclass(frozen=True)
class Entry:
    area: str
    glob: str
    """Below upstream's test/. One that a release lacks is passed over."""
    keep: str = ""
    """A pattern for the ids of the tests to run, in a file that is mostly about other things."""
    written_for_gpus: bool = False
    variables: Mapping[str, str] = field(default_factory=dict)


_DDP = r"(?i)::.*(ddp|DistributedDataParallel|Reducer|BucketAssignment)"
_TWO_RANKS = {"WORLD_SIZE": "2", "TEMP_DIR": "."}

ENTRIES = (
    Entry("DTensor", "distributed/_tensor/**/test_*.py"),
    Entry("DTensor", "distributed/tensor/**/test_*.py"),
    Entry("DTensor", "distributed/test_device_mesh.py"),
    Entry("FSDP", "distributed/fsdp/test_*.py", written_for_gpus=True),
    Entry("FSDP2", "distributed/_composable/fsdp/test_*.py", written_for_gpus=True),
    Entry("FSDP2", "distributed/_composable/test_composability/test_2d_composability.py"),
    Entry("checkpointing", "distributed/checkpoint/**/test_*.py", written_for_gpus=True),
    Entry("DDP", "distributed/test_c10d_common.py", _DDP),
    Entry("DDP", "distributed/test_c10d_gloo.py", _DDP),
    Entry("DDP", "distributed/test_c10d_nccl.py", _DDP),
    Entry("DDP", "distributed/test_c10d_pypg.py"),
    Entry("DDP", "distributed/test_distributed_spawn.py", _DDP, variables=_TWO_RANKS),
    Entry("DDP", "distributed/_composable/test_replicate.py"),
    Entry("DDP", "distributed/algorithms/test_join.py"),
    Entry("DDP", "distributed/algorithms/ddp_comm_hooks/test_*.py", written_for_gpus=True),
    Entry("compiled DDP", "distributed/test_dynamo_distributed.py", written_for_gpus=True),
    Entry(
        "compiled DDP",
        "distributed/_composable/test_replicate_with_compiler.py",
        written_for_gpus=True,
    ),
    Entry(
        "compiled autograd",
        "inductor/test_compiled_autograd.py",
        r"::.*(accumulat|inplace_grad_update|tensor_subclass)",
    ),
    Entry("optimizers", "test_optim.py"),
    Entry("optimizers", "test_torch.py", r"::test_grad_scal"),
    Entry("optimizers", "distributed/optim/test_*.py"),
    Entry("clipping", "test_nn.py", r"::test_clip_grad"),
)


@dataclass(frozen=True)
class File:
    path: str
    entry: Entry

    @property
    def moves_to_cpu(self) -> bool:
        """Tests of a GPU's memory or streams take minutes on a CPU, and show nothing."""
        return self.entry.written_for_gpus and not self.path.endswith(("_memory.py", "_overlap.py"))

    def keeps(self, test: str) -> bool:
        return bool(re.search(self.entry.keep, test))


def files_in(tests: Path) -> Sequence[File]:
    return [
        File(path.relative_to(tests).as_posix(), entry)
        for entry in ENTRIES
        for path in sorted(tests.glob(entry.glob))
    ]
