"""`python -m benchmarks.instructions`: the size of the GPU's kernel on an H100. It needs no GPU."""

import re
import subprocess
import tempfile
from typing import Any

import triton
from triton.backends.compiler import GPUTarget

from fastood.kernels import cuda

SIDE, CLASSES, THREADS = 448, 79, 32
VARIANTS = {
    "Cropping and mixing": (False, 0),
    "With jitter": (True, 0),
    "With bilinear resizing": (False, 1),
    "With both": (True, 1),
    "With bicubic resizing": (False, 2),
}


def compiled(jitter: bool, reach: int) -> Any:
    pointers = {"plan": "*i32", "known": "*u8", "outliers": "*u8"}
    pointers |= dict.fromkeys(["affine", "images", "targets"], "*fp32")
    values = SIDE, SIDE, CLASSES, jitter, reach, cuda.LINES, cuda.COLUMNS
    constants = dict(zip(cuda.mix_rows.arg_names[len(pointers) :], values, strict=True))
    aligned = {(at,): [["tt.divisibility", 16]] for at in range(len(pointers))}  # As torch's memory is.
    kinds = pointers | dict.fromkeys(constants, "constexpr")
    source = triton.compiler.ASTSource(cuda.mix_rows, kinds, constants, aligned)
    return triton.compile(source, GPUTarget("cuda", 90, THREADS), {"num_warps": cuda.WARPS})


def main() -> None:
    values = 3 * cuda.LINES * cuda.COLUMNS / (THREADS * cuda.WARPS)
    print("| Kernel | Instructions a value | Registers |\n| --- | ---: | ---: |")
    for name, variant in VARIANTS.items():
        with tempfile.NamedTemporaryFile(suffix=".cubin") as file:
            file.write(compiled(*variant).asm["cubin"])
            file.flush()
            command = [triton.knobs.nvidia.cuobjdump.path, "-sass", "-res-usage", file.name]
            listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
        count = len(re.findall(r"/\*[0-9a-f]{4,}\*/\s+(?!NOP)\S", listing))
        (registers,) = re.findall(r"REG:(\d+)", listing)
        print(f"| {name} | {count / values:.0f} | {registers} |")


if __name__ == "__main__":
    main()
