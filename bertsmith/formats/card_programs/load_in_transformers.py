"""Loads an export in transformers. A card has the export's own class in place of `AutoModel`."""

from transformers import AutoTokenizer, AutoModel  # noqa: I001

tokenizer = AutoTokenizer.from_pretrained("path/to/this/folder")
model = AutoModel.from_pretrained("path/to/this/folder")
