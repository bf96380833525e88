"""A model's whole graph, with the inputs and outputs under the names that servers expect.

Converters lag behind TensorFlow, so the forward passes of `model/` are written again in ONNX's operations.
"""

from collections.abc import Container

from bertsmith.formats.loading import Model
from bertsmith.formats.onnx.bert import BertLayers
from bertsmith.formats.onnx.graph import Graph
from bertsmith.formats.onnx.layers import Layers
from bertsmith.formats.onnx.modernbert import ModernBertLayers
from bertsmith.formats.onnx.sentences import sentence_embedding
from bertsmith.model.architecture import Architecture
from bertsmith.model.bert_config import BertConfig
from bertsmith.model.modernbert_config import ModernBertConfig
from bertsmith.model.task_heads import TaskInfo

# An entry also serves the subclasses of its config.
_LAYERS: dict[type[Architecture], type[Layers]] = {BertConfig: BertLayers, ModernBertConfig: ModernBertLayers}


def build(model: Model, in_float: Container[str] | None = None) -> Graph:
    """Returns the model's graph. With `in_float`, it is in int8 but for the matrices of those names."""
    graph = Graph(model.weights, in_float)
    layers_class = next(layers for config, layers in _LAYERS.items() if isinstance(model.config, config))
    layers = layers_class(graph, model)
    hidden = layers.encode()
    if model.task:
        _add_logits(graph, layers.task_inputs(hidden, model.task.head.is_pooled), model.task)
    else:
        graph.output("last_hidden_state", hidden, ["batch", "length", model.config.hidden_size])
        vector = sentence_embedding(graph, hidden, model.modules.head, model.unpooled_tokens())
        graph.output("sentence_embedding", vector, ["batch", "width"])
    return graph


def _add_logits(graph: Graph, inputs: str, task: TaskInfo) -> None:
    kernel = graph.weights[f"{task.head.prefix}output_weights"].T
    bias = graph.weights[f"{task.head.prefix}output_bias"]
    logits = graph.affine(inputs, kernel, bias)
    if task.name == "qa":
        graph.output("start_logits", graph("Gather", logits, 0, axis=2), ["batch", "length"])
        graph.output("end_logits", graph("Gather", logits, 1, axis=2), ["batch", "length"])
    elif task.head.is_pooled:
        graph.output("logits", logits, ["batch", task.outputs])
    else:
        graph.output("logits", logits, ["batch", "length", task.outputs])
