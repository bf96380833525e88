"""A whole model in memory, checked against its config: what is exported, or run as it is."""

import dataclasses
import functools
import logging
from typing import Any

import numpy as np

from bertsmith.errors import BertsmithError, listing
from bertsmith.formats.assets import Assets
from bertsmith.formats.sentence_transformers import SentenceModules
from bertsmith.formats.sources import ReadModules, Source, Weights, find_vocabulary, no_modules, open_model
from bertsmith.formats.unsupported_tokenizers import refuse_sentencepiece
from bertsmith.formats.warm_start import choose_config, refuse_shared_layers
from bertsmith.model.architecture import Architecture, Part, count_layers
from bertsmith.model.task_heads import HEADS, TaskInfo, TaskName
from bertsmith.options import REQUIRED, PathName, option
from bertsmith.text.casing import Casing, CasingOptions, guess_casing
from bertsmith.text.framing import Truncation
from bertsmith.text.tokenizer import Tokenizer
from bertsmith.text.vocabulary import Vocabulary

__all__ = ["Model", "load_model"]

logger = logging.getLogger(__name__)

_MAX_PADDING_ROWS = 128  # vocab_size is often rounded up, to suit accelerators.
_SQUAD_1_NAMES = {"squad", "rajpurkar/squad"}


class WrongTask(BertsmithError):
    """A model has no head for the task that was asked for.

    `problem` is the message without its advice, for a caller who has better advice to give.
    """

    def __init__(self, problem: str) -> None:
        super().__init__(problem)
        self.problem = problem

    def __str__(self) -> str:
        return f"{self.problem} Leave it out."


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """A model with all that is needed to run it.

    `weights` holds the encoder, and each other of `config.parts` that the source has in full.
    `other_weights` holds the rest of the source, such as a head of the user's own.
    """

    name: str
    config: Architecture
    vocabulary: Vocabulary
    casing: Casing
    task: TaskInfo | None
    facts: dict[str, Any]
    weights: Weights = dataclasses.field(repr=False)
    other_weights: Weights = dataclasses.field(default_factory=dict, repr=False)
    read_sentence_modules: ReadModules = dataclasses.field(default=no_modules, repr=False)
    search: TaskInfo | None = None  # A run of --task=embed has settings, but no head and so no `task`.

    @property
    def assets(self) -> Assets:
        return Assets(self.config, self.vocabulary, self.casing, self.task, self.facts)

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        return self.assets.tokenizer

    @property
    def all_weights(self) -> Weights:
        return self.weights | self.other_weights

    def variables(self) -> dict[str, Any]:
        """Returns new variables with the model's weights, for `using_weights`."""
        return variables_of(self.config, self.weights)

    @property
    def missing_parts(self) -> list[Part]:
        """Returns the parts of its architecture for which it lacks any weight."""
        parts = self.config.parts(self.task)
        return [part for part, shapes in parts.items() if any(name not in self.weights for name in shapes)]

    def has(self, part: Part) -> bool:
        return part in self.config.parts(self.task) and part not in self.missing_parts

    @property
    def max_seq_length(self) -> int:
        """Returns the length to which an export cuts a text: that of fine-tuning, or else all positions."""
        return self._task_settings.get("max_seq_length") or self.config.max_position_embeddings

    @property
    def truncation(self) -> Truncation:
        """Returns which part of a longer text the model keeps."""
        return self._task_settings.get("truncation") or "head"

    @property
    def _task_settings(self) -> dict[str, Any]:
        return self.task.settings if self.task else {}

    @property
    def reads_segments(self) -> bool:
        """Returns whether both the encoder and its tokenizer tell the two texts of a pair apart."""
        return self.config.type_vocab_size > 1 and self.tokenizer.frame([[], []]).has_segments

    @property
    def sentence_modules(self) -> SentenceModules | None:
        """Returns the modules of a sentence-transformers model. They are read, or refused, on first use."""
        return self.read_sentence_modules()

    @property
    def modules(self) -> SentenceModules:
        """Returns what makes one vector of a text: the model's own modules, or else the tokens' mean."""
        return self.sentence_modules or SentenceModules()

    def unpooled_tokens(self, prompt: str | None = None) -> int:
        """Returns how many of a row's first tokens belong to a prompt that its vector leaves out."""
        return self.modules.unpooled_tokens(self.modules.prompt(prompt), self.tokenizer)


def variables_of(config: Architecture, weights: Weights) -> dict[str, Any]:
    """Returns new variables with these weights, for `using_weights`."""
    import tensorflow as tf

    # BERT asks for its pooler even where nobody uses its output, so None stands in for an absent one.
    placeholders = dict.fromkeys(config.pretraining_parts().get("pooler", ()))
    return placeholders | {name: tf.Variable(value, name=name) for name, value in weights.items()}


@dataclasses.dataclass(frozen=True, kw_only=True)
class AssetOptions(CasingOptions):
    """The options that supply what a model's own files leave out, or have wrong."""

    bert_config_file: PathName | None = option(None, "A bert_config.json to use in place of the model's own.")
    vocab_file: PathName | None = option(None, "A vocabulary to use in place of the model's own.")

    def describe(self, source: Source, *, to_train: bool = False) -> Assets:
        """Returns the source's assets with these options applied, and with a config, vocabulary and casing.

        A model that is `to_train` may change its size, and `fit_weights` then checks its vocabulary.
        """
        vocabulary = source.assets.vocabulary
        casing = source.assets.casing
        if self.vocab_file:
            vocabulary, casing_of_file = find_vocabulary(self.vocab_file)
            casing = casing or casing_of_file
            if not to_train and source.assets.vocabulary not in (None, vocabulary):
                logger.warning(f"{source.name} comes with another vocabulary. Using yours, as asked.")

        config = source.assets.config
        if to_train:
            config = choose_config(self.bert_config_file, config, vocabulary)

        if vocabulary is None:
            refuse_sentencepiece(source.sentencepiece_file, source.name)
        if config is None or vocabulary is None:
            values = {"--bert_config_file": config, "--vocab_file": vocabulary}
            flags = " and ".join(flag for flag, value in values.items() if value is None)
            raise BertsmithError(f"{source.name} lacks files that describe its weights. Give {flags}.")
        _check_vocabulary_size(source.name, len(vocabulary), config.vocab_size)

        if casing is None and self.do_lower_case is None:
            guessed = guess_casing(vocabulary).do_lower_case
            logger.info(f"{source.name} records no casing. Its vocabulary shows do_lower_case={guessed}.")
        return Assets(
            config=config.with_normalized_activation(),
            vocabulary=vocabulary,
            casing=self.choose_casing(casing, vocabulary, source.name),
            task=self.find_task(source),
            facts=source.assets.facts,
        )

    def find_task(self, source: Source) -> TaskInfo | None:
        """Returns the task of the source's head. A head that could be for several tasks is left aside."""
        tasks = source.possible_tasks()
        return tasks[0] if len(tasks) == 1 else None


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelOptions(AssetOptions):
    """The options of any command that uses a model as it is."""

    checkpoint: PathName = option(
        REQUIRED, "A run's output_dir, a checkpoint, an export, a Hugging Face folder or a hub name."
    )

    def load_model(self) -> Model:
        source = open_model(self.checkpoint, self.bert_config_file)
        assets = self.describe(source)
        assert assets.config and assets.vocabulary and assets.casing
        weights = _checked_weights(source.name, source.weights, assets.config, assets.task)
        stored_task = source.assets.task
        return Model(
            name=source.name,
            config=assets.config,
            vocabulary=assets.vocabulary,
            casing=assets.casing,
            task=assets.task,
            facts=assets.facts,
            weights=weights,
            other_weights={name: value for name, value in source.weights.items() if name not in weights},
            read_sentence_modules=source.read_sentence_modules,
            search=stored_task if stored_task and stored_task.name == "embed" else None,
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class HeadOptions(ModelOptions):
    """The options of the commands that run or write a fine-tuned head."""

    task: TaskName | None = option(
        None, "What another trainer's model is for, where its files do not say. embed leaves any head aside."
    )

    def find_task(self, source: Source) -> TaskInfo | None:
        """Returns the task of the source's head. Refuses to guess if it could be for several."""
        if self.task == "embed":
            return None
        tasks = source.possible_tasks()
        if self.task:
            task = _task_as_asked(self.task, tasks, source.name)
        elif len(tasks) > 1:
            raise BertsmithError(
                f"{source.name} has a head with {tasks[0].outputs:,} outputs, and its weights do not tell "
                f"what for. Give --task: one of {', '.join(task.name for task in tasks)}."
            )
        elif tasks:
            task = tasks[0]
        else:
            return None

        if task.name == "qa" and not task.settings:  # Another trainer made it.
            return TaskInfo("qa", settings={"null_score_diff_threshold": self._no_answer_threshold(source)})
        return task

    def _no_answer_threshold(self, source: Source) -> float | None:
        """Returns by how much "no answer" must win in another trainer's model, or None if it never does."""
        given = getattr(self, "null_score_diff_threshold", None)  # Only predict and evaluate have this flag.
        if given is not None:
            return given
        # A model of SQuAD 1 has a score for "no answer" too, but was never meant to give it.
        datasets = source.read_datasets()
        if datasets and datasets <= _SQUAD_1_NAMES:
            logger.info(f"{source.name} always answers, since its card says that it learned from SQuAD 1.")
            return None
        logger.info(f'{source.name} may say "no answer". With --null_score_diff_threshold=inf it never does.')
        return 0.0


@dataclasses.dataclass(frozen=True, kw_only=True)
class SentenceOptions(ModelOptions):
    """The options of the commands that apply or write the modules of a sentence-transformers model."""

    sentence_modules: bool = option(
        True, "Keep the pooling, further layers and prompts of a sentence-transformers model."
    )

    def load_model(self) -> Model:
        model = super().load_model()
        if self.sentence_modules:
            return model
        return dataclasses.replace(model, read_sentence_modules=no_modules)


@dataclasses.dataclass(frozen=True, kw_only=True)
class WholeModelOptions(HeadOptions, SentenceOptions):
    """The options of the commands that take a model with whichever head or modules it has."""


def load_model(name: str, **overrides: Any) -> Model:
    """Reads a checkpoint, a run's folder, an export, a transformers folder or a model on the hub.

    `bert_config_file`, `vocab_file`, `do_lower_case` and `strip_accents` override its own files. `task` says
    what another trainer's head is for, and `sentence_modules=False` gives an encoder alone.
    """
    return WholeModelOptions(checkpoint=name, **overrides).load_model()


def as_model(model: Model | str) -> Model:
    """Returns the model itself, or loads the one of that name."""
    return model if isinstance(model, Model) else ModelOptions(checkpoint=model).load_model()


def _task_as_asked(asked: TaskName, possible_tasks: list[TaskInfo], model_name: str) -> TaskInfo:
    for task in possible_tasks:
        if task.name == asked:
            return task
    if not possible_tasks:
        raise WrongTask(f"--task is {asked}, but {model_name} has no fine-tuned head.")

    # transformers has one class for the tasks on whole texts, and its older configs do not say which it is.
    found = possible_tasks[0]
    is_another_trainers = not found.settings
    if is_another_trainers and found.head.is_pooled and HEADS[asked].is_pooled:
        return TaskInfo(asked, found.labels)
    names = " or ".join(task.name for task in possible_tasks)
    raise WrongTask(f"--task is {asked}, but {model_name} has a head for {names}.")


def _check_vocabulary_size(name: str, tokens: int, vocab_size: int) -> None:
    problem = f"{tokens:,} tokens, but {name} has vocab_size {vocab_size:,}."
    if tokens > vocab_size:
        raise BertsmithError(f"The vocabulary has {problem} Give the --vocab_file that it was trained with.")
    if tokens < vocab_size - _MAX_PADDING_ROWS:
        logger.warning(f"The vocabulary has only {problem} Check that the model was trained with it.")


def _checked_weights(name: str, stored: Weights, config: Architecture, task: TaskInfo | None) -> Weights:
    """Returns the weights of each part that is stored in full. Refuses a model that cannot run."""
    fix = "Give the --bert_config_file that it was trained with."
    refuse_shared_layers(name, stored)
    layers = count_layers(stored)
    if layers == 0:
        raise BertsmithError(
            f"{name} has no weight named bert/encoder/layer_0/..., only {listing(list(stored), 3)}. "
            "Give a BERT as bertsmith, google-research/bert or transformers saves it."
        )
    if layers != config.num_hidden_layers:
        raise BertsmithError(f"{name} has {layers} layers, the config {config.num_hidden_layers}. {fix}")

    required_parts: set[Part] = {"encoder", "task head", "head's first layer"}
    if task and task.head.is_pooled:
        required_parts.add("pooler")

    weights = {}
    for part, shapes in config.parts(task).items():
        missing = [weight for weight in shapes if weight not in stored]
        if missing and part in required_parts:
            raise BertsmithError(f"{name} lacks {listing(missing, 3)}. Give a whole model.")
        if missing:
            continue
        for weight, shape in shapes.items():
            if stored[weight].shape != shape:
                raise BertsmithError(
                    f"{weight} has shape {list(stored[weight].shape)} in {name}, "
                    f"and {list(shape)} by the config. {fix}"
                )
            weights[weight] = stored[weight].astype(np.float32, copy=False)
    return weights
