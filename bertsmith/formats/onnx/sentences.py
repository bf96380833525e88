"""`SentenceHead` in ONNX's operations."""

from bertsmith.formats.onnx.graph import Graph
from bertsmith.model.sentence_head import LAYER_NORM_EPSILON, Dense, LayerNorm, SentenceHead, Truncate


def sentence_embedding(graph: Graph, hidden: str, head: SentenceHead, unpooled: int = 0) -> str:
    """[batch, length, width] -> [batch, outputs]. The first `unpooled` tokens are a prompt to leave out."""
    mask = graph("Unsqueeze", graph.cast("attention_mask"), [2])
    positions = graph("CumSum", mask, 1)  # From 1.
    weights = graph("Mul", mask, graph.cast(graph("Greater", positions, float(unpooled))))
    vector = graph(
        "Concat", *(_pool(graph, mode, hidden, weights, positions) for mode in head.poolings), axis=1
    )
    for step in head.steps:
        if isinstance(step, Dense):
            activation = "gelu_erf" if step.activation == "gelu" else step.activation
            vector = graph.activate(graph.affine(vector, step.kernel, step.bias), activation)
        elif isinstance(step, LayerNorm):
            vector = graph("LayerNormalization", vector, step.gamma, step.beta, epsilon=LAYER_NORM_EPSILON)
        elif isinstance(step, Truncate):
            vector = graph("Slice", vector, [0], [step.width], [1])
        else:
            vector = graph("LpNormalization", vector)
    return vector


def _pool(graph: Graph, mode: str, hidden: str, weights: str, positions: str) -> str:
    if mode == "max":
        return graph(
            "ReduceMax", graph("Where", graph("Greater", weights, 0.0), hidden, -1e30), axes=[1], keepdims=0
        )
    if mode in ("cls", "lasttoken"):
        weights = graph("Hardmax", graph("Div" if mode == "cls" else "Mul", weights, positions), axis=1)
    elif mode == "weightedmean":
        weights = graph("Mul", weights, positions)
    total = graph("ReduceSum", weights, [1], keepdims=0)
    summed = graph("Squeeze", graph("MatMul", graph("Transpose", weights, perm=[0, 2, 1]), hidden), [1])
    return graph("Div", summed, graph("Sqrt", total) if mode == "mean_sqrt_len_tokens" else total)
