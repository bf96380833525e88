"""Pretraining BERT. The public names are the functions of the original's run_pretraining.py."""

from typing import TYPE_CHECKING

from bertsmith.lazy import public_names

if TYPE_CHECKING:
    from bertsmith.pretraining.model_fn import model_fn_builder
    from bertsmith.pretraining.objective import gather_indexes, get_masked_lm_output, get_next_sentence_output
    from bertsmith.records.feed import input_fn_builder

__all__, __getattr__, __dir__ = public_names(
    __name__,
    {
        "pretraining.model_fn": "model_fn_builder",
        "pretraining.objective": "gather_indexes get_masked_lm_output get_next_sentence_output",
        "records.feed": "input_fn_builder",
    },
)
