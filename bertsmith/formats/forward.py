"""A loaded model as TensorFlow variables and the functions of them."""

import collections

import tensorflow as tf

from bertsmith.formats import names
from bertsmith.formats.loading import Model
from bertsmith.model import heads
from bertsmith.model.bert import BertModel
from bertsmith.model.weights import using_weights

IDS_SIGNATURE = [
    tf.TensorSpec([None, None], tf.int32, name) for name in ("input_ids", "input_mask", "segment_ids")
]


class ForwardPass:
    def __init__(self, model: Model) -> None:
        self._model, self._config = model, model.config
        self.weights = {name: tf.Variable(value, name=name) for name, value in model.weights.items()}

    def encode(
        self,
        input_ids: tf.Tensor,
        input_mask: tf.Tensor,
        segment_ids: tf.Tensor,
        training: bool = False,
        **arguments: tf.Tensor,
    ) -> BertModel:
        # BertModel asks for the pooler's weights even if nobody asks for its output.
        pooler = dict.fromkeys(names.parts(self._config, None)["pooler"])
        with using_weights(collections.ChainMap(self.weights, pooler)):
            return BertModel(self._config, training, input_ids, input_mask, segment_ids, **arguments)

    def outputs(self, bert: BertModel) -> dict[str, tf.Tensor]:
        """All that the model's parts give, but for the masked-LM logits, which are large."""
        sequence, task = bert.get_sequence_output(), self._model.task
        outputs = {"sequence_output": sequence}
        if self._model.has("pooler"):
            outputs["pooled_output"] = pooled = bert.get_pooled_output()
        with using_weights(self.weights):
            if self._model.has("pooler") and self._model.has("next-sentence head"):
                outputs["next_sentence_logits"] = heads.next_sentence_logits(self._config, pooled)
            elif task is not None:
                hidden = pooled if task.head.is_pooled else sequence
                outputs["logits"] = heads.task_logits(self._config, hidden, task.outputs, task.head.prefix)
        return outputs

    def masked_lm_logits(self, hidden: tf.Tensor) -> tf.Tensor:
        """[..., hidden] -> [..., vocabulary]"""
        with using_weights(self.weights):
            return heads.masked_lm_logits(self._config, hidden, self.weights[names.WORD_EMBEDDINGS])
