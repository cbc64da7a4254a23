"""What each rank does. The supervisor calls these methods on all ranks at once."""

import logging
import signal
import warnings
from datetime import timedelta

import torch
import torch.distributed as dist
import torch.distributed.config
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor
from torch.distributed.tensor._utils import compute_local_shape_and_global_offset
from torch.distributed.tensor.debug import _clear_sharding_prop_cache

from census import cases, layouts
from census.calls import leaves
from census.exclusions import NAN_NOT_COMPARED, ROUGH, VALUES_NOT_COMPARED, is_in
from device import DEVICE, ON_GPU, SLOWER, generator_state

SWITCH = "dtensor_replicate_fallback"
HAS_SWITCH = hasattr(dist.config, SWITCH)
# A rank that waits this long in a collective is waiting for one that will never join it.
PATIENCE = timedelta(seconds=6 * SLOWER)
# A rank that computes this long on one case is ended. CPU time does not depend on the load.
CPU_SECONDS = 5 * SLOWER
TOLERANCE = {torch.float64: 1e-6, torch.float32: 1e-3, torch.float16: 1e-2, torch.bfloat16: 5e-2}


def _brief(error):
    return f"{type(error).__name__}: {' '.join(str(error).split())}"[:300]


def _malformed(tensor):
    """Why the next op would go wrong on `tensor`, whatever its full_tensor() is."""
    if any(getattr(p, "dim", -1) >= tensor.ndim for p in tensor.placements):
        return f"{tensor.placements} on {tensor.ndim} dimensions"
    local, meta = tensor._local_tensor, tensor._spec.tensor_meta
    if (meta.shape, meta.dtype) != (tensor.shape, local.dtype):
        return f"its spec says {meta.dtype}{list(meta.shape)}"
    shape, _ = compute_local_shape_and_global_offset(
        tensor.shape, tensor.device_mesh, tensor.placements
    )
    if tuple(shape) != local.shape:
        return f"local shape {list(local.shape)} for {list(tensor.shape)} as {tensor.placements}"
    return None


def _whole(tensor):
    if tensor.dtype is not torch.int16:
        return tensor.full_tensor()
    # gloo has no int16.
    local, layout = tensor.to_local().int(), {"shape": tensor.shape, "stride": tensor.stride()}
    wide = DTensor.from_local(local, tensor.device_mesh, tensor.placements, **layout)
    return wide.full_tensor().short()


def _difference(got, want, name):
    if got is None or want is None:
        # A gradient of None stands for zeros.
        rest = want if got is None else got
        same = rest is None or (isinstance(rest, torch.Tensor) and not rest.any())
        return None if same else "None on one side"
    if not isinstance(want, (torch.Tensor, int, float, complex)):
        return None if got == want else f"{got}, not {want}"
    if type(got) is not type(want) and not isinstance(want, torch.Tensor):
        return f"{type(got)}, not {type(want)}"
    wide = {float: torch.float64, complex: torch.complex128}.get(type(want))
    got, want = (torch.as_tensor(value, dtype=wide).detach() for value in (got, want))
    if got.device != want.device:
        return f"on {got.device}, not {want.device}"
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return f"{got.dtype}{list(got.shape)}, not {want.dtype}{list(want.shape)}"
    if is_in(VALUES_NOT_COMPARED, name) or not want.numel():
        return None
    got, want = got.cpu(), want.cpu()
    if want.is_floating_point() or want.is_complex():
        precision = torch.bfloat16 if is_in(ROUGH, name) else want.dtype.to_real()
        tolerance = TOLERANCE.get(precision, 1e-2)
        wide = torch.complex128 if want.is_complex() else torch.float64
        got, want = got.to(wide), want.to(wide)
        scale = max(1.0, want.abs().nan_to_num(0, 0).median().item())
        close = torch.isclose(got, want, rtol=tolerance, atol=tolerance * scale, equal_nan=True)
        close |= want.isnan() & is_in(NAN_NOT_COMPARED, name)
    else:
        close = got == want
    return None if close.all() else f"{got[~close][0].item()}, not {want[~close][0].item()}"


class Worker:
    def __init__(self, mesh_ndim, subjects):
        warnings.simplefilter("ignore")
        logging.disable(logging.ERROR)
        self.mesh = DeviceMesh(DEVICE, torch.arange(2**mesh_ndim).view((2,) * mesh_ndim))
        self.groups = list(dict.fromkeys([dist.group.WORLD, *self.mesh.get_all_groups()]))
        for group in self.groups:
            dist.distributed_c10d._set_pg_timeout(PATIENCE, group)
        if hasattr(dist.config, "dtensor_item_timeout"):
            dist.config.dtensor_item_timeout = PATIENCE.total_seconds()
        self.subjects = subjects

    def __call__(self, method: str, *args: object) -> object:
        return getattr(self, method)(*args)

    def load(self, name, seed):
        """Start a subject with empty caches, so that its outcomes do not depend on the others."""
        signal.setitimer(signal.ITIMER_PROF, 0)
        _clear_sharding_prop_cache()
        self.name = name
        self.cases = cases.sample(self.subjects[name], self.mesh.ndim, seed)
        if ON_GPU:
            self.cases = cases.on_gpu(self.cases)
        return [str(case) for case in self.cases]

    def _collectives(self):
        return sum(group._get_sequence_number_for_group() for group in self.groups)

    def run(self, index, switch):
        """The error, the number of collectives, and the placements of the results."""
        signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
        case = self.cases[index]
        if HAS_SWITCH:
            setattr(dist.config, SWITCH, switch)
        torch.manual_seed(index)
        self.want = leaves(case.run_plain())
        self.generator_state = generator_state()
        torch.manual_seed(index)
        before = self._collectives()
        try:
            self.got = leaves(case.run(lambda t, p: layouts.distribute(t, self.mesh, p)))
        except Exception as error:
            return _brief(error), self._collectives() - before, None
        specs = [(str(t.placements), t.shape) for t in self.got if isinstance(t, DTensor)]
        return None, self._collectives() - before, specs

    def inspect(self):
        """What is wrong and can be seen without a collective."""
        if len(self.got) != len(self.want):
            return f"{len(self.got)} results and arguments, not {len(self.want)}"
        in_step = torch.equal(generator_state(), self.generator_state)
        if not (in_step or is_in(VALUES_NOT_COMPARED, self.name)):
            return "the generator is not in one process's state"
        for i, got in enumerate(self.got):
            if isinstance(got, DTensor) and (problem := _malformed(got)):
                return f"#{i}: {problem}"
        return None

    def compare(self):
        try:
            with torch.no_grad():
                whole = [_whole(t) if isinstance(t, DTensor) else t for t in self.got]
        except Exception as error:
            return "error", _brief(error)
        for i, (got, want) in enumerate(zip(whole, self.want, strict=True)):
            if problem := _difference(got, want, self.name):
                return "wrong", f"#{i}: {problem}"
        return None, None
