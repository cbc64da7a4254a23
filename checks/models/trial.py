"""Builds a tiny model from its config, and compares its loss and gradients on DTensors."""

import copy
import random
from functools import cache

import torch
import transformers
from torch import Tensor, nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.experimental import implicit_replication

from device import DEVICE
from models.programs import ENCODERS, IMAGES, MESHES, Program

WORDS, LENGTH, PIXELS = 37, 7, 8
# Each config takes those that it has.
SIZES = {
    **dict.fromkeys(("hidden_size", "embedding_size", "word_embed_proj_dim"), 32),
    **dict.fromkeys(("intermediate_size", "ffn_dim", "hidden_dim"), 40),
    **dict.fromkeys(("pad_token_id", "bos_token_id", "eos_token_id"), 1),
    "num_hidden_layers": 1,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 16,
    "vocab_size": WORDS,
    "image_size": PIXELS,
    "patch_size": 4,
}


@cache
def _mesh(name: str) -> DeviceMesh:
    return init_device_mesh(DEVICE, MESHES[name])


def _build(program: Program) -> tuple[nn.Module, dict[str, Tensor]]:
    torch.manual_seed(program.seed)
    default = transformers.AutoConfig.for_model(program.architecture)
    sizes = {name: size for name, size in SIZES.items() if hasattr(default, name)}
    if "head_dim" in vars(default):
        sizes["head_dim"] = 8
    config = transformers.AutoConfig.for_model(program.architecture, **sizes)
    batch = 3 + program.seed % 2
    if program.architecture in IMAGES:
        auto = transformers.AutoModelForImageClassification
        pixels = torch.randn(batch, 3, PIXELS, PIXELS, dtype=torch.float64)
        inputs = {"pixel_values": pixels, "labels": torch.randint(2, (batch,))}
    else:
        masked = program.architecture in ENCODERS
        auto = transformers.AutoModelForMaskedLM if masked else transformers.AutoModelForCausalLM
        words = torch.randint(WORDS, (batch, LENGTH))
        inputs = {"input_ids": words, "labels": words}
    model = auto.from_config(config).to(DEVICE, torch.float64).eval()
    return model, {name: tensor.to(DEVICE) for name, tensor in inputs.items()}


def _distribute(model: nn.Module, inputs: dict[str, Tensor], program: Program) -> dict[str, Tensor]:
    """Changes the model, and gives the inputs."""
    mesh, rng = _mesh(program.mesh), random.Random(program.seed)

    def place(tensor: Tensor, by_rows: bool) -> Tensor:
        choices = [Shard(0) if by_rows else Replicate()]
        if program.kind == "random":
            choices = [Replicate(), *map(Shard, range(tensor.ndim))]
        placements = rng.choices(choices, k=mesh.ndim)
        return distribute_tensor(tensor.detach(), mesh, placements, src_data_rank=None)

    placed = {p: nn.Parameter(place(p, program.kind == "rows")) for p in model.parameters()}
    for module in model.modules():
        for name, parameter in [*module.named_parameters(recurse=False, remove_duplicate=False)]:
            module.register_parameter(name, placed[parameter])
    return {name: place(tensor, by_rows=True) for name, tensor in inputs.items()}


def _observe(model: nn.Module, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
    loss = model(**inputs).loss
    loss.backward()
    found = {"the loss": loss} | {n: p.grad for n, p in model.named_parameters()}
    return {
        name: tensor.full_tensor() if isinstance(tensor, DTensor) else tensor
        for name, tensor in found.items()
        if tensor is not None
    }


def first_difference(program: Program) -> str | None:
    model, inputs = _build(program)
    expected = _observe(copy.deepcopy(model), inputs)
    with implicit_replication():
        found = _observe(model, _distribute(model, inputs, program))
    for name, want in expected.items():
        if name not in found or not torch.allclose(found[name], want, rtol=1e-4, atol=1e-6):
            return f"{name} differs"
    return None
