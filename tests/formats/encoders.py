"""Random encoders of any architecture, with tokenizers of several kinds."""

import numpy as np
import tokenizers

from bertsmith.execution.weights import using_weights
from bertsmith.formats.loading import Model
from bertsmith.formats.sources import find_vocabulary
from bertsmith.model import ARCHITECTURES
from bertsmith.model.architecture import all_shapes
from bertsmith.model.networks import network_for
from bertsmith.text.casing import Casing
from bertsmith.text.framing import pad
from tests.formats.models import VOCABULARY

SIZES = {
    "hidden_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "intermediate_size": 24,
    "max_position_embeddings": 64,
}
ROBERTA_SPECIALS = ("<s>", "<pad>", "</s>", "<unk>", "<mask>")


def with_random_weights(config, vocabulary=VOCABULARY, task=None, spread=0.3):
    random = np.random.default_rng(0)
    weights = {
        name: spread * random.standard_normal(shape, np.float32) + np.float32(name.endswith("gamma"))
        for name, shape in all_shapes(config, task).items()
    }
    return Model(config.MODEL_TYPE, config, vocabulary, vocabulary.own_casing or Casing(), task, {}, weights)


def random_encoder(kind, vocabulary=VOCABULARY, task=None, **settings):
    config = ARCHITECTURES[kind](len(vocabulary), **SIZES | settings)
    return with_random_weights(config, vocabulary, task)


def byte_level_vocabulary(path, specials=ROBERTA_SPECIALS, *, add_prefix_space=False, **options):
    """Saves a tokenizer like RoBERTa's, whose special tokens have their ids in the given order."""
    learner = tokenizers.ByteLevelBPETokenizer(add_prefix_space=add_prefix_space, **options)
    texts = ["the cat sat on the mat", "The dog ran"] * 2
    learner.train_from_iterator(texts, 300, special_tokens=list(specials), show_progress=False)
    learner.add_tokens(["lighthouse"])
    learner.post_processor = tokenizers.processors.RobertaProcessing(
        ("</s>", specials.index("</s>")), ("<s>", specials.index("<s>")), add_prefix_space=add_prefix_space
    )
    learner.save(str(path))
    return find_vocabulary(str(path))[0]


def inputs_for(model, *columns):
    """Returns a padded batch of the texts in one column, or of the pairs in two."""
    tokenizer = model.tokenizer
    rows = [
        tokenizer.frame([tokenizer.encode(text) for text in texts]) for texts in zip(*columns, strict=True)
    ]
    return pad(rows)


def hidden_states(model, inputs):
    """Returns the last layer's output for each token that is not padding."""
    with using_weights(model.variables()):
        return network_for(model.config).encode(inputs).layers[-1].numpy()[inputs["input_mask"] > 0]


def task_logits(model, inputs):
    with using_weights(model.variables()):
        return (
            network_for(model.config)
            .task_logits(network_for(model.config).encode(inputs), model.task)
            .numpy()
        )
