"""The versions and the hardware that a figure came from."""

import platform
from importlib.metadata import version
from typing import Any

import torch

from fastood import __version__


def environment(device: torch.device, processes: int) -> dict[str, Any]:
    if device.type == "cuda":
        name = torch.cuda.get_device_name(device)
    else:
        name = torch.cpu.get_capabilities().get("cpu_name") or platform.machine()
    packages = {
        package: version(package)
        for package in ("torch", "numpy", "numba", "accelerate", "timm", "transformers")
    }
    return {
        "versions": {"fastood": __version__, "python": platform.python_version(), **packages},
        "hardware": {"device": name, "processes": processes, "threads": torch.get_num_threads()},
    }
