"""An export's README.md: a program that runs, and the model's facts."""

import re

from bertsmith.formats.card_programs import program
from bertsmith.formats.loading import Model

MODEL_CARD_FILE = "README.md"
# They could steer the terminal that shows the card, or reverse the text around them.
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def model_card(model: Model, class_name: str, onnx_file: str | None = None) -> str:
    config = model.config
    facts = {
        "layers": config.num_hidden_layers,
        "hidden size": config.hidden_size,
        "attention heads": config.num_attention_heads,
        "parameters": f"{sum(value.size for value in model.weights.values()):,}",
        "vocabulary": f"{len(model.vocabulary):,} pieces",
        "lower-cased": model.casing.do_lower_case,
        "longest sequence": config.max_position_embeddings,
    }
    if model.task is not None and model.task.labels:
        facts["labels"] = ", ".join(model.task.labels)
    facts |= model.facts
    rows = "".join(f"| {_as_text(name)} | {_as_text(value)} |\n" for name, value in facts.items())
    pipeline = "feature-extraction" if onnx_file or class_name.endswith("Model") else "fill-mask"
    return f"""---
library_name: transformers
pipeline_tag: {model.task.head.pipeline_tag if model.task else pipeline}
tags: [{config.MODEL_TYPE}, bertsmith]
---

# A {config.NAME.replace("Bert", "BERT").replace("Roberta", "RoBERTa")} exported by bertsmith

```python
{program(model, class_name, onnx_file)}```

| fact | value |
| --- | --- |
{rows}"""


def _as_text(value: object) -> str:
    """A table cell that Markdown shows as it is. An underscore inside a word needs no escape."""
    text = " ".join((f"{value:.6g}" if isinstance(value, float) else str(value)).split())
    text = _CONTROL_CHARACTER.sub(lambda found: ascii(found[0])[1:-1], text)
    return re.sub(r"[\\`*\[\]<>|&~$]|\b_|_\b", r"\\\g<0>", text)
