"""The functions of the original's run_pretraining.py."""

from bertsmith.data.input_fn import input_fn_builder
from bertsmith.model.heads import gather_indexes, get_masked_lm_output, get_next_sentence_output
from bertsmith.training.model_fn import model_fn_builder

__all__ = [
    "gather_indexes",
    "get_masked_lm_output",
    "get_next_sentence_output",
    "input_fn_builder",
    "model_fn_builder",
]
