"""One step of a model as an ONNX file, for a phone or a browser. docs/checkpoints.md has the format."""

import json
from dataclasses import asdict
from functools import partial

from onnx import helper
from onnx.reference import ReferenceEvaluator

from textgen.fast.graph import Unsupported, step_graph
from textgen.fast.step import stands_for, take_step
from textgen.messages import TextgenError
from textgen.models.checkpoint import Model


def onnx_file(model: Model) -> bytes:
    try:
        graph, _ = step_graph(model.network, whole=True)
    except Unsupported as call:
        raise TextgenError("This cell calls {call}, which cannot be exported to ONNX.", call=call) from None
    evaluator = ReferenceEvaluator(graph)  # onnx's own, as not every Python has ONNX Runtime
    step = partial(take_step, evaluator.run, evaluator.input_names, evaluator.output_names)
    if not stands_for(step, model.network):
        raise TextgenError("The exported step would not give this model's numbers, so it was not written.")
    about = {
        "vocabulary": json.dumps(model.vocabulary.tokens),
        "tokenizer": json.dumps(asdict(model.tokenizer)),
    }
    helper.set_model_props(graph, {"cell": model.cell, **about})
    return graph.SerializeToString()
