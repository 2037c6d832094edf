"""Write one step of a network as an ONNX graph, by watching the plain network take that step.

No equation is repeated here. Each torch call that touches the ids or the state becomes one node.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from onnx import ModelProto, TensorProto, helper, numpy_helper
from torch import Tensor
from torch.overrides import TorchFunctionMode

from textgen.models.cells import GRU, LSTM
from textgen.models.network import Network
from textgen.models.state import parts_of

Weights = dict[str, NDArray[Any]]
OPSET, IR_VERSION = 18, 8
LEVELS, ZERO = 127, np.array(128, np.uint8)  # 8 bits: so many levels on each side of zero
WORTH_ROUNDING = 50_000  # weights in a matrix
_ELEMENTWISE = {"add": "Add", "sub": "Sub", "mul": "Mul", "div": "Div", "neg": "Neg"}
_ELEMENTWISE |= {"sigmoid": "Sigmoid", "tanh": "Tanh", "relu": "Relu"}


class Unsupported(Exception):
    """Names a torch call that has no translation here."""


def step_graph(network: Network, rounded: bool = False, whole: bool = False) -> tuple[ModelProto, Weights]:
    """Inputs: `ids` [batch], `state0`, `state1`... Outputs: `logits`, `next_state0`, `next_state1`...

    Unless the graph is `whole`, it only names its matrices, and they are returned beside it uncopied.
    """
    ids, state = torch.tensor([[3, 4]]), network.zero_state(2)
    inputs = {"ids": ids} | {f"state{i}": part for i, part in enumerate(parts_of(state))}
    # A gate damps the errors of rounding. In another cell they can grow from step to step.
    parts = (
        [network.output, *([network.recurrent, network.projection] if network.cell in (LSTM, GRU) else [])]
        if rounded
        else []
    )
    large = {id(w) for part in parts for w in part.parameters() if w.numel() > WORTH_ROUNDING}
    with torch.no_grad(), _Recorder(inputs, large) as recorder:
        logits, after = network(ids, state)
    outputs = {"logits": logits} | {f"next_state{i}": part for i, part in enumerate(parts_of(after))}
    for name, tensor in outputs.items():
        recorder.name_output(tensor, name)

    def describe(name: str, tensor: Tensor) -> Any:
        shape = tensor.shape[2 if name in ("ids", "logits") else 1 :]  # the graph has no time axis
        kind = TensorProto.INT64 if name == "ids" else TensorProto.FLOAT
        return helper.make_tensor_value_info(name, kind, ["batch", *shape])

    ends = ([describe(*each) for each in named.items()] for named in (inputs, outputs))
    apart = {name: array for name, array in recorder.constants.items() if array.ndim > 1 and not whole}
    constants = [
        _placeholder(name, array) if name in apart else numpy_helper.from_array(array, name)
        for name, array in recorder.constants.items()
    ]
    graph = helper.make_graph(recorder.nodes, network.name, next(ends), next(ends), constants)
    opsets = [helper.make_opsetid("", OPSET)]
    return helper.make_model(
        graph, opset_imports=opsets, ir_version=IR_VERSION, producer_name="textgen"
    ), apart


def _placeholder(name: str, array: NDArray[Any]) -> TensorProto:
    kind = helper.np_dtype_to_tensor_dtype(array.dtype)
    tensor = TensorProto(name=name, dims=array.shape, data_type=kind, data_location=TensorProto.EXTERNAL)
    tensor.external_data.add(key="location", value=name)
    return tensor


class _Recorder(TorchFunctionMode):
    def __init__(self, inputs: dict[str, Tensor], rounded: set[int]) -> None:
        super().__init__()
        self.rounded = rounded  # the ids of the weights to store in 8 bits
        self.wires = {id(tensor): (name, tensor) for name, tensor in inputs.items()}  # keeps them alive
        self.nodes: list[Any] = []
        self.constants: Weights = {}

    def __torch_function__(
        self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = func(*args, **(kwargs or {}))
        given = [*args, *(kwargs or {}).values()]
        flat = [each for arg in given for each in (arg if isinstance(arg, list | tuple) else [arg])]
        asks_for_shape = func.__name__ in ("__get__", "dim", "size", "__len__") and not torch.is_tensor(
            result
        )
        if any(id(each) in self.wires for each in flat) and not asks_for_shape:
            results = list(result) if isinstance(result, tuple) else [result]
            names = self.translate(func.__name__, given, len(results))
            self.wires |= {id(tensor): (name, tensor) for name, tensor in zip(names, results, strict=True)}
        return result

    def translate(self, call: str, args: list[Any], count: int) -> list[str]:
        if call in _ELEMENTWISE:
            return self.node(_ELEMENTWISE[call], args[:1] if call == "relu" else args[:2])
        if call == "__rsub__":
            return self.node("Sub", args[::-1])
        if call in ("unbind", "stack"):  # over time, of which there is one step
            return [self.name(args[0] if call == "unbind" else args[0][0])]
        if call == "embedding":
            return self.node("Gather", [args[1], args[0]])
        if call == "layer_norm":
            return self.node("LayerNormalization", [args[0], np.ones(args[1], np.float32)])
        if call == "chunk":
            return self.node("Split", args[:1], count, axis=-1, num_outputs=count)
        if call == "cat":
            return self.node("Concat", list(args[0]), axis=-1)
        if call == "linear":
            return self.linear(*args)
        raise Unsupported(call)

    def linear(self, x: Tensor, weight: Tensor, bias: Tensor | None = None) -> list[str]:
        bias = torch.zeros(len(weight)) if bias is None else bias
        if id(weight) not in self.rounded:
            return self.node("Gemm", [x, weight, bias], transB=1)
        return self.node("Add", [*self.product_in_8_bits(x, weight.detach().numpy()), bias])

    def product_in_8_bits(self, x: Tensor, weight: NDArray[Any]) -> list[str]:
        """Each row of x and of the weight has its own scale, so no text's result depends on another's.

        Both are stored unsigned, because AVX2's product of a signed and an unsigned byte can saturate.
        """
        scales = np.maximum(weight.max(-1), -weight.min(-1)) / LEVELS + 1e-30
        levels = (weight / scales[:, None] + (ZERO + 0.5)).astype(np.uint8)
        largest = self.node("ReduceMax", [*self.node("Abs", [x]), np.array([-1])])
        rounded = self.node("QuantizeLinear", [*self.node("Div", [x, *largest]), 1 / LEVELS, ZERO])
        sums = self.node("MatMulInteger", [*rounded, levels.T, ZERO, ZERO])
        scaled = self.node("Mul", [*self.node("Cast", sums, to=TensorProto.FLOAT), scales / LEVELS])
        return self.node("Mul", [*scaled, *largest])

    def node(self, kind: str, inputs: list[Any], count: int = 1, **attributes: Any) -> list[str]:
        outputs = [f"{kind}{len(self.nodes)}_{i}" for i in range(count)]
        self.nodes.append(helper.make_node(kind, list(map(self.name, inputs)), outputs, **attributes))
        return outputs

    def name_output(self, tensor: Tensor, name: str) -> None:
        """Rename a wire if a node writes it, which saves a copy."""
        wire = self.name(tensor)
        if wire.startswith(("state", "next_state", "constant")):
            self.nodes.append(helper.make_node("Identity", [wire], [name]))
            return
        for names in (each for node in self.nodes for each in (node.input, node.output)):
            names[:] = [name if each == wire else each for each in names]
        self.wires = {key: (name if old == wire else old, t) for key, (old, t) in self.wires.items()}

    def name(self, value: Any) -> str:
        """A value that does not follow from the inputs, such as a weight, becomes a constant."""
        if isinstance(value, str) or id(value) in self.wires:
            return value if isinstance(value, str) else self.wires[id(value)][0]
        array = value.detach().numpy() if torch.is_tensor(value) else value
        array = array if isinstance(array, np.ndarray) else np.array(array, np.float32)
        name = f"constant{len(self.constants)}"
        self.constants[name] = np.require(array, requirements="C")
        return name
