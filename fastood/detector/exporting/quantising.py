"""A network's graph in 8-bit integers, by onnxruntime's quantiser."""

import math
import platform
import tempfile
from collections import Counter
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from onnx import ModelProto
from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_dynamic, quantize_static
from torch import Tensor, nn

from fastood.detector.exporting.graphs import quietly


class _Inputs(CalibrationDataReader):
    def __init__(self, name: str, images: np.ndarray) -> None:
        self._feeds = iter([{name: each[None]} for each in images])

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(self._feeds, None)


def quantised(network: ModelProto, images: np.ndarray) -> ModelProto:
    """A transformer measures its ranges as it runs. Convolutions gain only with fixed ones, from `images`."""
    sizes, weights = {each.name: math.prod(each.dims) for each in network.graph.initializer}, Counter[str]()
    for node in network.graph.node:
        weights[node.op_type] += sum(sizes.get(name, 0) for name in node.input)
    options: dict[str, Any] = {
        "per_channel": True,
        "reduce_range": _may_overflow(),
        "weight_type": QuantType.QInt8,
    }
    with tempfile.TemporaryDirectory() as folder, quietly():
        source, target = Path(folder, "float.onnx"), Path(folder, "int8.onnx")
        onnx.save(network, source)
        if weights["Conv"] > weights["MatMul"] + weights["Gemm"]:
            reader = _Inputs(network.graph.input[0].name, images)
            quantize_static(source, target, reader, activation_type=QuantType.QUInt8, **options)
        else:
            quantize_dynamic(source, target, ["MatMul"], **options)
        result = onnx.load(target)
    del result.metadata_props[:]
    return result


def smooth(network: nn.Module, images: Tensor) -> None:
    """Moves half the range of each linear layer's inputs into its weights. Its outputs stay the same.

    A few channels of a transformer are far larger than the rest, and would leave them few levels
    (Xiao et al., SmoothQuant).
    """
    peaks: dict[nn.Module, Tensor] = {}

    def measure(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        peak = inputs[0].abs().flatten(0, -2).amax(0)
        peaks[layer] = torch.maximum(peak, peaks.get(layer, peak))

    hooks = [each.register_forward_pre_hook(measure) for each in network.modules() if type(each) is nn.Linear]
    for batch in images.split(4):
        network(batch)
    for hook in hooks:
        hook.remove()
    for layer, peak in peaks.items():
        assert isinstance(layer, nn.Linear)
        scale = (peak.clamp_min(1e-4) / layer.weight.abs().amax(0).clamp_min(1e-5)).sqrt()
        layer.weight = nn.Parameter(layer.weight * scale, requires_grad=False)
        layer.register_buffer("input_scale", 1 / scale)
        layer.register_forward_pre_hook(lambda own, inputs: (inputs[0] * own.input_scale,))


def _may_overflow() -> bool:
    """An x86 processor without VNNI adds two products in 16 bits, so its weights get only 7."""
    has_vnni = any(map(torch.cpu.get_capabilities().get, ("avx512_vnni", "avx_vnni")))
    return platform.machine() in ("x86_64", "AMD64") and not has_vnni
