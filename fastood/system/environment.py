"""The versions and the hardware that a figure came from."""

import platform
from importlib.metadata import distributions
from itertools import islice
from typing import Any

import torch

from fastood import __version__

PACKAGES = "torch", "numpy", "numba", "accelerate", "timm", "transformers"  # A GPU host may lack the last.


def environment(device: torch.device, processes: int) -> dict[str, Any]:
    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
    else:
        name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    packages = {name: found.version for name in PACKAGES for found in islice(distributions(name=name), 1)}
    return {
        "versions": {"fastood": __version__, "python": platform.python_version(), **packages},
        "hardware": {"device": name, "processes": processes, "threads": torch.get_num_threads()},
    }
