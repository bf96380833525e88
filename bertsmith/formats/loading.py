"""A whole model in memory, checked against its config: what is exported, or run as it is."""

import dataclasses
import functools
import logging
from typing import Any

import numpy as np

from bertsmith.errors import BertsmithError, listing
from bertsmith.formats.assets import Assets
from bertsmith.formats.sentence_transformers import SentenceModules
from bertsmith.formats.sources import ReadModules, Source, Weights, find_vocabulary, open_model
from bertsmith.formats.unsupported_tokenizers import refuse_sentencepiece
from bertsmith.formats.warm_start import choose_config, refuse_shared_layers
from bertsmith.model.architecture import Architecture, Part, count_layers
from bertsmith.model.task_heads import HEADS, TaskInfo, TaskName
from bertsmith.options import REQUIRED, PathName, option
from bertsmith.text.casing import Casing, CasingOptions, guess_casing
from bertsmith.text.tokenizer import Tokenizer
from bertsmith.text.vocabulary import Vocabulary

__all__ = ["Model", "load_model"]

logger = logging.getLogger(__name__)

_MAX_PADDING_ROWS = 128  # vocab_size is often rounded up, to suit accelerators.


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """`weights` holds the encoder, and each other of `config.parts` that the source has in full.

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
    read_sentence_modules: ReadModules = dataclasses.field(default=lambda: None, repr=False)
    search: TaskInfo | None = None  # A run of --task=embed has settings, though no head.

    @property
    def sentence_modules(self) -> SentenceModules | None:
        """Those of a sentence-transformers model. They are read, or refused, on first use."""
        return self.read_sentence_modules()

    @property
    def assets(self) -> Assets:
        return Assets(self.config, self.vocabulary, self.casing, self.task, self.facts)

    @functools.cached_property
    def tokenizer(self) -> Tokenizer:
        return self.assets.tokenizer

    def variables(self) -> dict[str, Any]:
        return variables_of(self.config, self.weights)

    @property
    def max_seq_length(self) -> int:
        """Where an export cuts a text: where fine-tuning did, or else at the last position."""
        settings = self.task.settings if self.task else {}
        return settings.get("max_seq_length") or self.config.max_position_embeddings

    @property
    def truncation(self) -> str:
        """Which part of a longer text it keeps: head, tail or head_tail."""
        return (self.task.settings if self.task else {}).get("truncation") or "head"

    @property
    def reads_segments(self) -> bool:
        return self.config.type_vocab_size > 1 and self.tokenizer.frame([[], []]).has_segments

    def unpooled_tokens(self, prompt: str | None = None) -> int:
        """How many of a row's first tokens are a prompt that its vector leaves out."""
        return self.modules.unpooled_tokens(self.modules.prompt(prompt), self.tokenizer)

    @property
    def modules(self) -> SentenceModules:
        """Its own, or else the mean."""
        return self.sentence_modules or SentenceModules()

    @property
    def missing_parts(self) -> list[Part]:
        parts = self.config.parts(self.task)
        return [part for part, shapes in parts.items() if not shapes.keys() <= self.weights.keys()]

    def has(self, part: Part) -> bool:
        return part in self.config.parts(self.task) and part not in self.missing_parts


def variables_of(config: Architecture, weights: Weights) -> dict[str, Any]:
    """For `using_weights`. An encoder may ask for its pooler though nobody uses its output."""
    import tensorflow as tf

    absent = dict.fromkeys(config.parts(None).get("pooler", ()))
    return absent | {name: tf.Variable(value, name=name) for name, value in weights.items()}


@dataclasses.dataclass(frozen=True, kw_only=True)
class AssetOptions(CasingOptions):
    """What a model's own files leave out, or have wrong."""

    bert_config_file: PathName | None = option(None, "A bert_config.json to use in place of the model's own.")
    vocab_file: PathName | None = option(None, "A vocabulary to use in place of the model's own.")

    def describe(self, source: Source, *, to_train: bool = False) -> Assets:
        """The source's assets with these options applied. The config, vocabulary and casing are all known.

        A model that is `to_train` may change its size, and `fit_weights` then checks its vocabulary.
        """
        config, vocabulary, casing = source.assets.config, source.assets.vocabulary, source.assets.casing
        if self.vocab_file:
            vocabulary, casing_of_file = find_vocabulary(self.vocab_file)
            casing = casing or casing_of_file
            if not to_train and source.assets.vocabulary not in (None, vocabulary):
                logger.warning(f"{source.name} comes with another vocabulary. Using yours, as asked.")
        if to_train:
            config = choose_config(self.bert_config_file, config, vocabulary)
        if vocabulary is None:
            refuse_sentencepiece(source.sentencepiece_file, source.name)
        if config is None or vocabulary is None:
            absent = {"--bert_config_file": config, "--vocab_file": vocabulary}
            flags = " and ".join(flag for flag, value in absent.items() if value is None)
            raise BertsmithError(f"{source.name} lacks files that describe its weights. Give {flags}.")
        _check_vocabulary_size(source.name, len(vocabulary), config.vocab_size)
        if casing is None and self.do_lower_case is None:
            lower = guess_casing(vocabulary).do_lower_case
            logger.info(f"{source.name} records no casing. Its vocabulary shows do_lower_case={lower}.")
        config = dataclasses.replace(config, hidden_act=(config.hidden_act or "linear").lower())
        casing = self.choose_casing(casing, vocabulary, source.name)
        return Assets(config, vocabulary, casing, self.find_task(source), source.assets.facts)

    def find_task(self, source: Source) -> TaskInfo | None:
        """A head of unknown kind is left aside."""
        tasks = source.possible_tasks()
        return tasks[0] if len(tasks) == 1 else None


@dataclasses.dataclass(frozen=True, kw_only=True)
class ModelOptions(AssetOptions):
    checkpoint: PathName = option(
        REQUIRED, "A run's output_dir, a checkpoint, an export, a Hugging Face folder or a hub name."
    )

    def load_model(self) -> Model:
        source = open_model(self.checkpoint, self.bert_config_file)
        found, stored = self.describe(source), source.assets.task
        assert found.config and found.vocabulary and found.casing
        weights = _checked_weights(source.name, source.weights, found.config, found.task)
        others = {name: value for name, value in source.weights.items() if name not in weights}
        described = found.config, found.vocabulary, found.casing, found.task, found.facts
        search = stored if stored and stored.name == "embed" else None
        return Model(source.name, *described, weights, others, source.read_sentence_modules, search)


@dataclasses.dataclass(frozen=True, kw_only=True)
class HeadOptions(ModelOptions):
    """For the commands that run or write a fine-tuned head."""

    task: TaskName | None = option(
        None, "What another trainer's model is for, where its files do not say. embed leaves any head aside."
    )

    def find_task(self, source: Source) -> TaskInfo | None:
        if self.task == "embed":
            return None
        tasks = source.possible_tasks()
        if self.task:
            tasks = [self._as_asked(source.name, tasks)]
        if len(tasks) > 1:
            raise BertsmithError(
                f"{source.name} has a head with {tasks[0].outputs:,} outputs, and its weights do not tell "
                f"what for. Give --task: one of {', '.join(task.name for task in tasks)}."
            )
        task = tasks[0] if tasks else None
        if task and task.name == "qa" and not task.settings:
            return TaskInfo("qa", settings={"null_score_diff_threshold": self._no_answer_threshold(source)})
        return task

    def _no_answer_threshold(self, source: Source) -> float | None:
        """A model of SQuAD 1 has a score for "no answer" too, but was never meant to give it."""
        if (given := getattr(self, "null_score_diff_threshold", None)) is not None:
            return given
        if (datasets := source.read_datasets()) and datasets <= {"squad", "rajpurkar/squad"}:
            logger.info(f"{source.name} always answers, since its card says that it learned from SQuAD 1.")
            return None
        logger.info(f'{source.name} may say "no answer". With --null_score_diff_threshold=inf it never does.')
        return 0.0

    def _as_asked(self, name: str, tasks: list[TaskInfo]) -> TaskInfo:
        assert self.task
        for task in tasks:
            if task.name == self.task:
                return task
        # transformers has one class for the tasks on whole texts, and older configs do not say which.
        if tasks and not tasks[0].settings and tasks[0].head.is_pooled and HEADS[self.task].is_pooled:
            return TaskInfo(self.task, tasks[0].labels)
        has = f"a head for {' or '.join(task.name for task in tasks)}" if tasks else "no fine-tuned head"
        raise BertsmithError(f"--task is {self.task}, but {name} has {has}. Leave it out.")


@dataclasses.dataclass(frozen=True, kw_only=True)
class SentenceOptions(ModelOptions):
    """For the commands that apply or write the modules of a sentence-transformers model."""

    sentence_modules: bool = option(
        True, "Keep the pooling, further layers and prompts of a sentence-transformers model."
    )

    def load_model(self) -> Model:
        model = super().load_model()
        return (
            model if self.sentence_modules else dataclasses.replace(model, read_sentence_modules=lambda: None)
        )


@dataclasses.dataclass(frozen=True, kw_only=True)
class WholeModelOptions(HeadOptions, SentenceOptions):
    pass


def load_model(name: str, **overrides: Any) -> Model:
    """Reads a checkpoint, a run's folder, an export, a transformers folder or a model on the hub.

    `bert_config_file`, `vocab_file`, `do_lower_case` and `strip_accents` override its own files. `task` says
    what another trainer's head is for, and `sentence_modules=False` gives an encoder alone.
    """
    return WholeModelOptions(checkpoint=name, **overrides).load_model()


def as_model(model: Model | str) -> Model:
    return model if isinstance(model, Model) else ModelOptions(checkpoint=model).load_model()


def _check_vocabulary_size(name: str, tokens: int, vocab_size: int) -> None:
    problem = f"{tokens:,} tokens, but {name} has vocab_size {vocab_size:,}."
    if tokens > vocab_size:
        raise BertsmithError(f"The vocabulary has {problem} Give the --vocab_file that it was trained with.")
    if tokens < vocab_size - _MAX_PADDING_ROWS:
        logger.warning(f"The vocabulary has only {problem} Check that the model was trained with it.")


def _checked_weights(name: str, stored: Weights, config: Architecture, task: TaskInfo | None) -> Weights:
    fix = "Give the --bert_config_file that it was trained with."
    refuse_shared_layers(name, stored)
    if not (layers := count_layers(stored)):
        raise BertsmithError(
            f"{name} has no weight named bert/encoder/layer_0/..., only {listing(list(stored), 3)}. "
            "Give a BERT as bertsmith, google-research/bert or transformers saves it."
        )
    if layers != config.num_hidden_layers:
        raise BertsmithError(f"{name} has {layers} layers, the config {config.num_hidden_layers}. {fix}")
    needed = {
        "encoder",
        "task head",
        "head's first layer",
        "pooler" if task and task.head.is_pooled else None,
    }
    weights = {}
    for part, shapes in config.parts(task).items():
        if missing := [weight for weight in shapes if weight not in stored]:
            if part in needed:
                raise BertsmithError(f"{name} lacks {listing(missing, 3)}. Give a whole model.")
            continue
        for weight, shape in shapes.items():
            if stored[weight].shape != shape:
                raise BertsmithError(
                    f"{weight} has shape {list(stored[weight].shape)} in {name}, "
                    f"and {list(shape)} by the config. {fix}"
                )
            weights[weight] = stored[weight].astype(np.float32, copy=False)
    return weights
