"""The programs of the check of transformers' models, each from a number."""

from dataclasses import dataclass

REQUIRES = ("transformers==5.27.1",)
# On a 2-D mesh, the first choice of each strategy adds up to many seconds.
TIMEOUT = 120
# Replicated parameters and a sharded batch; parameters sharded by rows too; every tensor at random.
KINDS = ("batch", "rows", "random")
MESHES = {"2": (2,), "3": (3,), "2x2": (2, 2)}
DECODERS = (
    *("llama", "gpt2", "gpt_neox", "opt", "bloom", "falcon", "phi", "gemma2", "qwen3", "olmo2"),
    *("cohere", "granite", "starcoder2", "stablelm"),
)
ENCODERS = ("bert", "roberta", "electra", "albert", "distilbert", "deberta-v2")
IMAGES = ("vit", "ijepa", "beit", "dinov2")
ARCHITECTURES = DECODERS + ENCODERS + IMAGES
COUNT = len(ARCHITECTURES) * len(KINDS)


@dataclass(frozen=True)
class Program:
    kind: str
    mesh: str
    architecture: str
    seed: int

    def __str__(self) -> str:
        return f"{self.kind} {self.mesh} {self.architecture} {self.seed}"

    @property
    def ranks(self) -> int:
        return 4 if self.mesh == "2x2" else int(self.mesh)


def parse(text: str) -> Program:
    """What `str` gives. Raises ValueError."""
    kind, mesh, architecture, seed = text.split()
    for word, choices in ((kind, KINDS), (mesh, (*MESHES,)), (architecture, ARCHITECTURES)):
        if word not in choices:
            raise ValueError(f"{word} must be one of {choices}")
    return Program(kind, mesh, architecture, int(seed))


def numbered(number: int) -> Program:
    row, column = divmod(number, len(KINDS))
    mesh = [*MESHES][(row + column + number // COUNT) % len(MESHES)]
    return Program(KINDS[column], mesh, ARCHITECTURES[row % len(ARCHITECTURES)], number)
