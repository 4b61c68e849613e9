"""The libraries that only one command needs, and that pip installs only when asked."""

from collections.abc import Iterator
from contextlib import contextmanager

from fastood.system.errors import InputError

MODULES = {
    "onnx": ("onnx", "onnxruntime", "onnxscript"),
    "parquet": ("pyarrow",),
    "serve": ("fastapi", "starlette", "uvicorn", "python_multipart"),
    "slurm": ("submitit",),
}


@contextmanager
def needing_extra(extra: str, work: str) -> Iterator[None]:
    """Goes around an import, and turns a missing library of `extra` into the line that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        if (library := str(error.name).partition(".")[0]) not in MODULES[extra]:
            raise
        raise InputError(f"{work} needs {library}. Install it: pip install 'fastood[{extra}]'") from None
