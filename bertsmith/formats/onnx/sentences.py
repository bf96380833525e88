"""`SentenceHead` in ONNX's operations."""

from bertsmith.formats.onnx.graph import Graph
from bertsmith.model.sentence_head import (
    LAYER_NORM_EPSILON,
    Dense,
    LayerNorm,
    PoolingMode,
    SentenceHead,
    Step,
    Truncate,
)


def sentence_embedding(graph: Graph, hidden: str, head: SentenceHead, unpooled: int = 0) -> str:
    """Returns [batch, outputs] for [batch, length, width], leaving out the first `unpooled` tokens."""
    mask = graph("Unsqueeze", graph.cast("attention_mask"), [2])  # [batch, length, 1]
    positions = graph("CumSum", mask, 1)  # They count from 1.
    is_after_prompt = graph.cast(graph("Greater", positions, float(unpooled)))
    weights = graph("Mul", mask, is_after_prompt)
    pooled = [_pool(graph, mode, hidden, weights, positions) for mode in head.poolings]
    vector = graph("Concat", *pooled, axis=1)
    for step in head.steps:
        vector = _apply(graph, step, vector)
    return vector


def _pool(graph: Graph, mode: PoolingMode, hidden: str, weights: str, positions: str) -> str:
    if mode == "max":
        candidates = graph("Where", graph("Greater", weights, 0.0), hidden, -1e30)
        return graph("ReduceMax", candidates, axes=[1], keepdims=0)

    # Every other pooling is a weighted sum. Hardmax gives all the weight to the token that ranks highest.
    if mode == "cls":
        weights = graph("Hardmax", graph("Div", weights, positions), axis=1)
    elif mode == "lasttoken":
        weights = graph("Hardmax", graph("Mul", weights, positions), axis=1)
    elif mode == "weightedmean":
        weights = graph("Mul", weights, positions)
    divisor = graph("ReduceSum", weights, [1], keepdims=0)
    summed = graph("MatMul", graph("Transpose", weights, perm=[0, 2, 1]), hidden)  # [batch, 1, width]
    summed = graph("Squeeze", summed, [1])
    if mode == "mean_sqrt_len_tokens":
        divisor = graph("Sqrt", divisor)
    return graph("Div", summed, divisor)


def _apply(graph: Graph, step: Step, vector: str) -> str:
    if isinstance(step, Dense):
        activation = "gelu_erf" if step.activation == "gelu" else step.activation
        return graph.activate(graph.affine(vector, step.kernel, step.bias), activation)
    if isinstance(step, LayerNorm):
        return graph("LayerNormalization", vector, step.gamma, step.beta, epsilon=LAYER_NORM_EPSILON)
    if isinstance(step, Truncate):
        return graph("Slice", vector, [0], [step.width], [1])
    return graph("LpNormalization", vector)
