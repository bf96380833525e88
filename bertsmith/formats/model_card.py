"""An export's README.md: a program that runs, and the model's facts."""

import re
from typing import Any

from bertsmith.formats.card_text import program
from bertsmith.formats.loading import Model

MODEL_CARD_FILE = "README.md"
# These could steer the terminal that shows the card, or reverse the text around them.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
# An underscore inside a word means nothing to Markdown, so only one at a word's edge is escaped.
_MARKDOWN_CHARACTER = re.compile(r"[\\`*\[\]<>|&~$]|\b_|_\b")


def model_card(model: Model, class_name: str, onnx_file: str | None = None) -> str:
    """Returns the card of an export that transformers loads as `class_name`."""
    rows = "".join(f"| {_cell(name)} | {_cell(value)} |\n" for name, value in _facts(model).items())
    return f"""---
library_name: transformers
pipeline_tag: {_pipeline_tag(model, onnx_file)}
tags: [{model.config.MODEL_TYPE}, bertsmith]
---

# A {model.config.TITLE} exported by bertsmith

```python
{program(model, class_name, onnx_file)}```

| fact | value |
| --- | --- |
{rows}"""


def _pipeline_tag(model: Model, onnx_file: str | None) -> str:
    if model.task:
        return model.task.head.pipeline_tag
    if model.has("masked-LM head") and not onnx_file:  # The ONNX file leaves that head out.
        return "fill-mask"
    return "feature-extraction"


def _facts(model: Model) -> dict[str, Any]:
    config = model.config
    parameters = sum(value.size for value in model.weights.values())
    facts = {
        "layers": config.num_hidden_layers,
        "hidden size": config.hidden_size,
        "attention heads": config.num_attention_heads,
        "parameters": f"{parameters:,}",
        "vocabulary": f"{len(model.vocabulary):,} pieces",
        "lower-cased": model.casing.do_lower_case,
        "longest sequence": config.max_position_embeddings,
    }
    if model.task and model.task.labels:
        facts["labels"] = ", ".join(model.task.labels)
    return facts | model.facts


def _cell(value: object) -> str:
    """Returns a table's cell, which Markdown shows on one line and as plain text."""
    text = f"{value:.6g}" if isinstance(value, float) else str(value)
    text = " ".join(text.split())
    text = _CONTROL_CHARACTER.sub(lambda match: match[0].encode("unicode_escape").decode(), text)
    return _MARKDOWN_CHARACTER.sub(r"\\\g<0>", text)
