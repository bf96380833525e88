"""The pieces of the programs on model cards. bertsmith reads them as text, and never imports them.

A card's program gives what `predict` or `embed` does, which no config can tell in full. It is a few of these
files end to end: one way to run the model, `inputs.py`, and one task. `formats/card_text.py` joins them:

- It leaves out each file's docstring, and the imports of one piece from another.
- It gathers the other imports at the top.
- It writes the model's own values for the constants of `settings.py`.

Both `in_onnx_runtime.py` and `in_transformers.py` define `labels`, `encode` and `compute`. The tasks import
those from the first only so that ruff and mypy can check them.
"""
