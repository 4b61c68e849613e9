"""From functions of tensors to ONNX graphs, and from several graphs to one."""

import logging
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr
from functools import reduce
from io import StringIO
from typing import Any

import numpy as np
import onnxruntime
import torch
from onnx import ModelProto, compose
from onnxscript import ir
from torch import Tensor, nn

from fastood.system.warning_filters import ignoring_warnings

OPSET, IR_VERSION = 18, 8  # Of ONNX 1.13. Left to itself, each torch asks for a later runtime.

Tensors = Mapping[str, Tensor]


class _Function(nn.Module):
    def __init__(
        self, function: Callable[[Tensors], Tensors], names: list[str], owned: Sequence[nn.Module]
    ) -> None:
        super().__init__()
        self.function, self.names, self.owned = function, names, nn.ModuleList(owned)

    def forward(self, tensors: list[Tensor]) -> list[Tensor]:
        return [each.clone() for each in self.function(dict(zip(self.names, tensors, strict=True))).values()]


def traced(function: Callable[[Tensors], Tensors], example: Tensors, *owned: nn.Module) -> ir.Model:
    """For any number of images. The graph's inputs and outputs have the tensors' names."""
    outputs, batch = list(function(example)), {0: torch.export.Dim("N")}
    with quietly():
        program = torch.onnx.export(
            _Function(function, list(example), owned).eval(),
            (list(example.values()),),
            input_names=list(example),
            output_names=outputs,
            dynamic_shapes=([batch] * len(example),),
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model
    model.ir_version = IR_VERSION
    for graph in model.graphs():  # Stack traces, with this machine's paths.
        values = (
            *graph.inputs,
            *graph.initializers.values(),
            *(each for node in graph for each in node.outputs),
        )
        for each in (graph, *graph, *values):
            each.metadata_props.clear()
    return model


def constant_bytes(model: ir.Model) -> int:
    """In float32. It is known before the graph is serialised, which fails without a reason past the limit."""
    constants = [each.const_value for graph in model.graphs() for each in graph.initializers.values()]
    return sum(each.size * min(int(each.dtype.itemsize), 4) for each in constants if each is not None)


def serialised(model: ir.Model) -> ModelProto:
    return ir.serde.serialize_model(model)


def in_float32(model: ir.Model) -> ir.Model:
    """A copy with float32 wherever `model` has float64."""
    double, single, model = ir.DataType.DOUBLE, ir.DataType.FLOAT, model.clone()

    def narrowed(tensor: Any) -> Any:
        with np.errstate(over="ignore"):
            return ir.tensor(tensor.numpy().astype(np.float32), name=tensor.name)

    for graph in model.graphs():
        for value in (*graph.initializers.values(), *(each for node in graph for each in node.outputs)):
            if value.dtype == double:
                value.type = ir.TensorType(single)
            if value.const_value is not None and value.const_value.dtype == double:
                value.const_value = narrowed(value.const_value)
        for node in graph:
            for name, each in list(node.attributes.items()):
                if name in ("to", "dtype") and each.value == double:
                    node.attributes[name] = ir.AttrInt64(name, single)
                elif each.type == ir.AttributeType.TENSOR and each.value.dtype == double:
                    node.attributes[name] = ir.AttrTensor(name, narrowed(each.value))
    return model


def chained(*models: ModelProto) -> ModelProto:
    """Each takes the outputs of the one before, by their names."""

    def joined(first: ModelProto, second: ModelProto) -> ModelProto:
        names = [(each.name, each.name) for each in second.graph.input]
        return compose.merge_models(
            first, second, names, name="detector", doc_string="", producer_name="fastood"
        )

    apart = (
        compose.add_prefix(each, f"{at}/", rename_inputs=False, rename_outputs=False)
        for at, each in enumerate(models)
    )
    return reduce(joined, apart)


def runner(model: ModelProto) -> Callable[[Mapping[str, np.ndarray]], dict[str, np.ndarray]]:
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
    session = onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
    names = [each.name for each in session.get_outputs()]
    return lambda inputs: dict(zip(names, session.run(None, inputs), strict=True))


@contextmanager
def quietly() -> Iterator[None]:
    disabled, handlers = logging.root.manager.disable, list(logging.root.handlers)
    logging.disable(logging.CRITICAL)
    try:
        with ignoring_warnings(), redirect_stderr(StringIO()):
            yield
    finally:
        logging.disable(disabled)
        logging.root.handlers[:] = handlers  # The quantiser's `logging.warning` adds one.
