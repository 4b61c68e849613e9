"""A GPU played on the CPU, so that the CUDA path runs where there is none.

Storages that were sent to `cuda` are tagged. An operation that mixes tagged and untagged tensors fails, as
does `.numpy()` on a tagged one, or reading a non-blocking copy before its event. Calls that would make the
host wait for the device are counted. It cannot play Triton, cuDNN, CUDA graphs, NCCL or races of streams.
"""

import threading
from contextlib import contextmanager, nullcontext

import pytest
import torch
from accelerate import Accelerator
from torch import Tensor
from torch._C import DisableTorchFunction
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from fastood.kernels.mixer import Mixer
from fastood.training.replaying import Replays

CUDA, CPU = torch.device("cuda", 0), torch.device("cpu")
# Their results are numbers on the host, or have a shape that depends on the values.
WAITING = {
    *("item", "tolist", "__bool__", "__int__", "__float__", "__index__", "equal", "allclose", "is_nonzero"),
    *("nonzero", "unique", "masked_select", "bincount", "repeat_interleave", "linalg_eigh", "linalg_pinv"),
}
METADATA = {"__get__", "__set__", "size", "dim", "numel", "__len__", "is_floating_point", "untyped_storage"}
METADATA |= {"_has_compatible_shallow_copy_type", "_parse_to", "__hash__", "is_complex", "element_size"}


def storage(tensor):
    with DisableTorchFunction():
        return tensor.untyped_storage()


def on_gpu(tensor):
    return getattr(storage(tensor), "on_gpu", False)


def tag(result, value=True):
    for each in tree_leaves(result):
        if isinstance(each, Tensor):
            storage(each).on_gpu = value
    return result


def is_cuda(device):
    return isinstance(device, str | torch.device) and torch.device(device).type == "cuda"


class Simulator:
    def __init__(self):
        self.waits = []  # The main thread's, by the name of the call.
        self.streams = 0
        self.free_bytes = 80 << 30
        self._in_flight = []

    def wait(self, name):
        if threading.current_thread() is threading.main_thread():
            self.waits.append(name)

    def record_event(self):
        return Event(self, self._in_flight.copy())

    def call(self, func, args, kwargs):
        name = getattr(func, "__name__", "")
        tensors = [each for each in tree_leaves((args, kwargs)) if isinstance(each, Tensor)]
        if name == "__get__":
            return self._attribute(func, args[0])
        if name in METADATA:
            return func(*args, **kwargs)
        if any(getattr(storage(each), "in_flight", False) for each in tensors):
            raise RuntimeError(f"{name} reads a non-blocking copy from the GPU before waiting for it")
        if name in ("to", "cpu", "cuda"):
            return self._move(name, args, kwargs)
        placed = [on_gpu(each) for each in tensors]
        if name in ("numpy", "__array__") and any(placed):
            raise TypeError("can't convert a cuda tensor to numpy")
        if name == "copy_":
            if placed[0] != placed[1] and not kwargs.get("non_blocking"):
                self.wait(name)
            return func(*args, **kwargs)
        if any(placed):
            self._check(name, args, tensors)
        wanted = any(placed) if kwargs.get("device") is None else is_cuda(kwargs["device"])
        if is_cuda(kwargs.get("device")):
            kwargs["device"] = CPU
            if name in ("tensor", "as_tensor"):
                self.wait(name)
        kwargs.pop("pin_memory", None)
        result = func(*args, **kwargs)
        return tag(result) if wanted else result

    def _check(self, name, args, tensors):
        indices = tree_leaves(args[1]) if name in ("__getitem__", "__setitem__") and on_gpu(args[0]) else []
        indices = [each for each in indices if isinstance(each, Tensor)]
        strays = [each for each in tensors if not on_gpu(each) and each.ndim]
        if any(all(stray is not index for index in indices) for stray in strays):
            raise RuntimeError(f"Expected all tensors to be on the same device in {name}")
        if name in WAITING or strays or any(each.dtype == torch.bool for each in indices):
            self.wait(name)

    def _attribute(self, getter, tensor):
        name, placed = getter.__self__.__name__, on_gpu(tensor)
        if placed and name in ("device", "is_cuda", "is_cpu"):
            return {"device": CUDA, "is_cuda": True, "is_cpu": False}[name]
        return tag(getter(tensor)) if placed else getter(tensor)  # Autograd makes gradients out of our sight.

    def _move(self, name, args, kwargs):
        tensor, copy = args[0], kwargs.pop("copy", False)
        if name == "to":
            device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args[1:], **kwargs)
            wanted = on_gpu(tensor) if device is None else is_cuda(device)
            if args[1:] and isinstance(args[1], Tensor):
                wanted = on_gpu(args[1])
        else:
            dtype, non_blocking, layout, wanted = None, False, None, name == "cuda"
        crosses = wanted != on_gpu(tensor)
        layout = layout or torch.preserve_format
        result = tag(tensor.to(dtype or tensor.dtype, copy=copy or crosses, memory_format=layout), wanted)
        if crosses and not non_blocking:
            self.wait(name)
        elif crosses and not wanted:
            storage(result).in_flight = True
            self._in_flight.append(storage(result))
        return result


class Event:
    def __init__(self, simulator, copies):
        self.simulator, self.copies = simulator, copies

    def synchronize(self):
        self.simulator.wait("synchronize")
        for each in self.copies:
            each.in_flight = False


class Mode(TorchFunctionMode):
    def __init__(self, simulator):
        super().__init__()
        self.simulator = simulator

    def __torch_function__(self, func, types, args=(), kwargs=None):
        return self.simulator.call(func, args, dict(kwargs or {}))


@contextmanager
def simulated_gpu():
    from fastood.data.reading_ahead import upload_stream

    simulator, run_thread, autocast = Simulator(), threading.Thread.run, torch.autocast

    class Stream:
        def __init__(self, device=None, priority=0):
            simulator.streams += priority < 0

        def synchronize(self):
            simulator.wait("synchronize")

        def record_event(self):
            return simulator.record_event()

        def is_capturing(self):
            return False

    def run_in_mode(thread):  # A mode holds for one thread.
        with Mode(simulator):
            run_thread(thread)

    def kernel(mixer, *inputs):
        assert all(map(on_gpu, (*inputs, mixer._affine))), "the kernel was given a tensor on the host"
        with DisableTorchFunction():
            return tag([each.clone() for each in mixer.with_numba(*inputs)])

    def record_stream(tensor, stream):
        assert on_gpu(tensor)

    def grouped(lists, with_indices=False):  # Compiled code would see through the mode where tensors are.
        return {(lists[0][0].device, lists[0][0].dtype): (lists, [])}

    cuda = {
        "is_available": lambda: True,
        "current_device": lambda: 0,
        "get_device_name": lambda device=None: "a simulated GPU",
        "mem_get_info": lambda device=None: (simulator.free_bytes, 80 << 30),
        "is_bf16_supported": lambda **_: True,
        "is_current_stream_capturing": lambda: False,
        "synchronize": lambda device=None: simulator.wait("synchronize"),
        "get_rng_state": lambda device=None: torch.empty(0),
        "Stream": Stream,
        "current_stream": Stream,
        **dict.fromkeys(["device", "stream"], lambda _: nullcontext()),
        **dict.fromkeys(["manual_seed", "manual_seed_all", "set_rng_state", "empty_cache"], lambda *_: None),
    }
    Accelerator(cpu=True)  # Its state is kept for the process, so it must not see the simulated device.
    with pytest.MonkeyPatch.context() as patch:
        for name, replacement in cuda.items():
            patch.setattr(torch.cuda, name, replacement)
        patch.setattr(torch, "autocast", lambda _, *args, **kwargs: autocast("cpu", *args, **kwargs))
        patch.setattr(Tensor, "record_stream", record_stream)
        patch.setattr(torch.accelerator, "current_stream", Stream)
        patch.setattr("torch.nn.utils.clip_grad._group_tensors_by_device_and_dtype", grouped)
        patch.setattr(torch.optim.Optimizer, "_group_tensors_by_device_and_dtype", grouped)
        patch.setattr(Accelerator, "device", CUDA)
        patch.setattr(Mixer, "with_triton", kernel)
        patch.setattr(Replays, "__call__", lambda _, key, function, *inputs: function(*inputs))
        patch.setattr(threading.Thread, "run", run_in_mode)
        try:
            with Mode(simulator):
                yield simulator
        finally:
            upload_stream.cache_clear()
