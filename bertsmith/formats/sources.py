"""Finds a model by whatever the user calls it: a checkpoint, a run's folder, an export or a hub name."""

import contextlib
import dataclasses
import difflib
import functools
import hashlib
import logging
import os
import re
from collections.abc import Callable

import numpy as np

from bertsmith import files
from bertsmith.errors import BertsmithError, listing
from bertsmith.formats import (
    checkpoint,
    hub,
    huggingface_reader,
    roberta_positions,
    sentence_transformers,
    tokenizer_files,
    unsupported_tokenizers,
    upgrades,
)
from bertsmith.formats.assets import CONFIG_FILE, NOTES_FILE, Assets, read_vocabulary
from bertsmith.formats.tokenizer_files import VOCAB_FILE, find_file
from bertsmith.model.architecture import Architecture
from bertsmith.model.bert_config import BertConfig
from bertsmith.model.config_files import read_config, refuse_variant
from bertsmith.model.task_heads import HEADS, TaskInfo, TaskName
from bertsmith.text.casing import Casing, guess_casing
from bertsmith.text.json_tokenizer import JsonVocabulary
from bertsmith.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

SAVED_MODEL_FILE = "saved_model.pb"
BEST_POOLING = "best_pooling"  # Among a model's facts.
# Given one of these, the user means the model that it belongs to.
_MODEL_FILE = re.compile(
    r"checkpoint|saved_model\.pb|(bert_)?config\.json|model(-\d+-of-\d+)?\.safetensors.*"
)

_READ_WHOLE_TEXTS = (
    "bert/pooler/dense/kernel",
    "cls/task/dense/kernel",
    "cls/predictions/transform/dense/kernel",
)

Weights = dict[str, np.ndarray]
ReadModules = Callable[[], sentence_transformers.SentenceModules | None]


@dataclasses.dataclass
class Source:
    """A model that has been found, under the prefix, folder or hub name `name`."""

    name: str
    assets: Assets
    _read_weights: Callable[[], Weights]
    read_sentence_modules: ReadModules = lambda: None
    read_datasets: Callable[[], set[str]] = set  # Those that its model card names.
    labels: tuple[str, ...] = ()  # Those in the config of a class that is not transformers' own.
    sentencepiece_file: str | None = None  # It explains why the model has no vocabulary.

    @functools.cached_property
    def weights(self) -> Weights:
        """By the original's names, and without optimizer state. They are read on first use."""
        weights = self._read_weights()
        for name, value in weights.items():
            if value.dtype.kind == "f" and not np.isfinite(value).all():
                raise BertsmithError(f"{name} in {self.name} has NaN or infinity. Use another checkpoint.")
        return weights

    @property
    def digest(self) -> str:
        return digest_of(self.weights)

    @property
    def pools_mean(self) -> bool:
        """Whether it was trained for the mean of its tokens to stand for a text."""
        with contextlib.suppress(BertsmithError):  # Modules that cannot be applied are not needed here.
            modules = self.read_sentence_modules()
            return bool(modules and modules.head.poolings == ("mean",))
        return False

    @property
    def prefers_mean(self) -> bool:
        """To [CLS], which under the fast recipe sees only its neighbours. Pretraining passes this on."""
        facts = self.assets.facts
        return facts.get("recipe") == "fast" or facts.get(BEST_POOLING) == "mean" or self.pools_mean

    def possible_tasks(self) -> list[TaskInfo]:
        """What its head may be for. Forks of run_classifier.py give every kind of head the same names."""
        if task := self.assets.task:
            return [] if task.name == "embed" else [task]
        if f"{HEADS['qa'].prefix}output_bias" in self.weights:
            return [TaskInfo("qa")]
        if (bias := self.weights.get("output_bias")) is None:
            return []
        labels = (
            self.labels if len(self.labels) == bias.size else huggingface_reader.unnamed_labels(bias.size)
        )
        if self.weights.keys().isdisjoint(_READ_WHOLE_TEXTS):
            return [TaskInfo("tag", labels)]
        names: list[TaskName] = ["classify", "multilabel", "tag", "regress"] if bias.size > 1 else ["regress"]
        return [TaskInfo(name, labels) for name in names]


def digest_of(weights: Weights) -> str:
    found = hashlib.sha256()
    for name, value in sorted(weights.items()):
        found.update(name.encode() + value.tobytes())
    return found.hexdigest()[:16]


def find_vocabulary(name: str) -> tuple[Vocabulary, Casing | None]:
    """The vocabulary in a file, or that of a model, with the casing if it is recorded. Reads no weights."""
    folder = _folder_of(name)
    is_file = files.exists(name) and not files.is_dir(name) and not checkpoint.SUFFIX.search(name)
    if is_file and not tokenizer_files.is_part_of_folder(name):
        if name.endswith(".json"):
            return tokenizer_files.read_json_file(name), None
        return tokenizer_files.read_wordpiece_file(name, name=name), _recorded_casing(folder)
    if (vocabulary := read_vocabulary(folder, name=name)) is None:
        unsupported_tokenizers.refuse_sentencepiece(unsupported_tokenizers.find_sentencepiece(folder), name)
        raise BertsmithError(
            f"{name} has no {VOCAB_FILE} and no tokenizer.json. Give a model, or the vocabulary file itself."
        )
    return vocabulary, _model_casing(folder, vocabulary)


def find_config(name: str) -> Architecture | None:
    """That of the model which a vocabulary comes with, if bertsmith can run it."""
    folder = _folder_of(name)
    with contextlib.suppress(BertsmithError):
        if path := find_file(folder, CONFIG_FILE):
            return read_config(path)
        if find_file(folder, huggingface_reader.CONFIG_FILE):
            return huggingface_reader.read_config(folder, name=name)[0]
    return None


def _folder_of(name: str) -> str:
    if files.is_dir(name):
        return companions_folder(name)
    if files.exists(checkpoint.SUFFIX.sub("", name) + ".index"):
        return companions_folder(os.path.dirname(name))
    return os.path.dirname(name) if files.exists(name) else _on_the_hub(name).folder


def _recorded_casing(folder: str) -> Casing | None:
    return tokenizer_files.read_casing(folder) or Assets.load_notes(folder).casing


def _model_casing(folder: str, vocabulary: Vocabulary | None) -> Casing | None:
    """Some models on the hub, BERT-Tiny among them, have no tokenizer settings and are meant to need none."""
    casing = (vocabulary and vocabulary.own_casing) or _recorded_casing(folder)
    if casing is None and vocabulary is not None and find_file(folder, huggingface_reader.CONFIG_FILE):
        return guess_casing(vocabulary)
    return casing


def companions_folder(folder: str) -> str:
    """Where the assets of a checkpoint in `folder` lie. A run's `best` checkpoint shares the run's."""
    folder = folder.rstrip("/") or folder
    full_path = folder if files.is_remote(folder) else os.path.abspath(folder)
    if os.path.basename(full_path) == checkpoint.BEST_FOLDER and not find_file(folder, NOTES_FILE):
        return folder if find_file(folder, VOCAB_FILE) else os.path.dirname(full_path)
    return folder


def _on_the_hub(name: str) -> hub.Snapshot:
    """With its config and tokenizer fetched."""
    if hub.is_name(name):
        snapshot = hub.snapshot(name)
        snapshot.fetch(huggingface_reader.CONFIG_FILE)
        tokenizer_files.fetch_files(snapshot.fetch)
        if not snapshot.folder:
            raise BertsmithError(
                f"{name} on the Hugging Face Hub has no config or vocabulary. Name a BERT model."
            )
        config = tokenizer_files.read_object(snapshot.folder, huggingface_reader.CONFIG_FILE)
        snapshot.fetch(NOTES_FILE, needed=huggingface_reader.NOTES_KEY in config)
        return snapshot
    folder, base_name = os.path.split(name.rstrip("/"))
    candidates = {checkpoint.SUFFIX.sub("", entry) for entry in files.list_dir(folder)} - {base_name}
    close = difflib.get_close_matches(base_name, sorted(candidates), n=1)
    hint = f"Did you mean {os.path.join(folder, close[0])}?" if close else "Check the path."
    raise BertsmithError(f"There is no file or folder {name}. {hint}")


def open_model(name: str, config_file: str | None = None) -> Source:
    """Finds a model and reads all but its weights. `config_file` stands in for its own config."""
    source = find_model(name, config_file)
    # Earlier releases trained a plain BERT whatever other keys its config had, and stored those.
    if source.assets.config and not find_file(companions_folder(_folder_of(name)), NOTES_FILE):
        refuse_variant(vars(source.assets.config), source=config_file or f"The config of {source.name}")
    return source


def find_model(name: str, config_file: str | None = None) -> Source:
    """For a program that builds its own model, which may be any variant of BERT."""
    prefix = checkpoint.SUFFIX.sub("", name)
    if files.exists(prefix + ".index"):
        return _open_checkpoint(prefix, config_file)
    if files.is_dir(name):
        return _open_folder(name, config_file)
    if files.exists(prefix + ".data-00000-of-00001"):
        raise BertsmithError(f"{prefix}.index is missing. Copy it beside the checkpoint's .data file.")
    if not files.exists(name):
        snapshot = _on_the_hub(name)
        return _open_huggingface(snapshot.folder, config_file, name, snapshot.fetch)
    folder, base_name = os.path.split(name)
    if _MODEL_FILE.fullmatch(base_name):
        return _open_folder(folder or ".", config_file)
    if name.endswith((".bin", ".pt", ".pth", ".pkl")):
        raise huggingface_reader.refuse_pickle(name)
    raise BertsmithError(f"{name} is not a model. Give a checkpoint, an unpacked folder or a hub name.")


def _open_folder(folder: str, config_file: str | None) -> Source:
    entries = files.list_dir(folder)
    if steps := checkpoint.list_steps(folder):
        return _open_checkpoint(checkpoint.prefix_at(folder, steps[-1]), config_file)
    if huggingface_reader.WEIGHTS_FILE in entries or huggingface_reader.INDEX_FILE in entries:
        return _open_huggingface(folder, config_file, folder, lambda file, **_: bool(find_file(folder, file)))
    prefixes = [os.path.join(folder, e.removesuffix(".index")) for e in entries if e.endswith(".index")]
    if len(prefixes) > 1:
        raise BertsmithError(f"{folder} holds several checkpoints. Give one: {listing(prefixes)}.")
    if prefixes:
        return _open_checkpoint(prefixes[0], config_file)
    if SAVED_MODEL_FILE in entries:
        assets = Assets.load(folder, config_file=config_file)
        return Source(folder, assets, functools.partial(_read_saved_model, folder))
    if any(entry.startswith("pytorch_model") for entry in entries):
        raise huggingface_reader.refuse_pickle(folder)
    raise BertsmithError(
        f"{folder} holds no model: no checkpoint (*.index), model.safetensors or {SAVED_MODEL_FILE}. "
        "Check the path, or wait for the run's first checkpoint."
    )


def _open_checkpoint(prefix: str, config_file: str | None) -> Source:
    def read_weights() -> Weights:
        shapes = checkpoint.shapes(prefix)
        if any("/.ATTRIBUTES/" in name for name in shapes):
            raise BertsmithError(
                f"{prefix} is a TF2 object-based checkpoint, as Model Garden and Keras write, whose weights "
                "lack BERT's names. Give the same model's name-based (TF1) checkpoint or its Hugging Face "
                "folder, or save its variables under google-research/bert's names."
            )
        return checkpoint.read(prefix, checkpoint.without_training_state(shapes))

    folder = companions_folder(os.path.dirname(prefix))
    assets = Assets.load(folder, config_file=config_file)
    sentencepiece_file = None if assets.vocabulary else unsupported_tokenizers.find_sentencepiece(folder)
    return Source(prefix, assets, read_weights, lambda: assets.modules, sentencepiece_file=sentencepiece_file)


def _read_saved_model(folder: str) -> Weights:
    """Follows the saved object's dict `weights` to each variable's key in the checkpoint."""
    from tensorflow.core.protobuf.trackable_object_graph_pb2 import TrackableObjectGraph

    prefix, graph_key = os.path.join(folder, "variables", "variables"), "_CHECKPOINTABLE_OBJECT_GRAPH"
    nodes = []
    if graph_key in checkpoint.shapes(prefix):
        graph = checkpoint.read(prefix, [graph_key])[graph_key]
        nodes = TrackableObjectGraph.FromString(graph.tobytes()).nodes
    keys = {
        attribute.checkpoint_key: weight.local_name
        for root in nodes[:1]
        for child in root.children
        if child.local_name == "weights"
        for weight in nodes[child.node_id].children
        for attribute in nodes[weight.node_id].attributes
    }
    if not keys:
        raise BertsmithError(f"{folder} is a SavedModel that bertsmith did not write. Give a checkpoint.")
    return {keys[key]: value for key, value in checkpoint.read(prefix, keys).items()}


def _open_huggingface(folder: str, config_file: str | None, name: str, fetch: Callable[..., bool]) -> Source:
    def read_weights() -> Weights:
        fetch(huggingface_reader.INDEX_FILE, needed=False)
        absent = [file for file in huggingface_reader.weight_files(folder) if not find_file(folder, file)]
        if absent and name != folder:
            logger.info(f"Downloading the weights of {name}.")
        for file in absent:
            fetch(file)
        return huggingface_reader.read_weights(
            folder, type(config) if config else BertConfig, task, name=name
        )

    @functools.cache
    def read_modules() -> sentence_transformers.SentenceModules | None:
        """Only for a command that applies them or writes them, so that no other stops over them."""
        width = (config or BertConfig).hidden_size
        return sentence_transformers.read_modules(folder, fetch, name=name, width=width)

    def read_datasets() -> set[str]:
        try:
            return hub.datasets_on_card(os.path.join(folder, "README.md")) if fetch("README.md") else set()
        except BertsmithError as error:
            raise BertsmithError(
                f"{error} For predict and evaluate, --null_score_diff_threshold settles it: "
                '0 allows "no answer", and inf does not.'
            ) from error

    notes = Assets.load_notes(folder)
    config, task = None, None
    labels: tuple[str, ...] = ()
    if find_file(folder, huggingface_reader.CONFIG_FILE):
        config, task = huggingface_reader.read_config(folder, name=name)
        with contextlib.suppress(BertsmithError), tokenizer_files.reading(name):  # It may have no head.
            labels = huggingface_reader.read_labels(
                tokenizer_files.read_object(folder, huggingface_reader.CONFIG_FILE), name
            )
    if config_file:
        config = read_config(config_file)
    if task and notes.task and task.name == notes.task.name:
        task = dataclasses.replace(notes.task, labels=task.labels or notes.task.labels)
    vocabulary = read_vocabulary(folder, name=name)
    if config and not upgrades.counts_every_position(folder):
        config = roberta_positions.as_trained_by_transformers(config, vocabulary)
    casing = _model_casing(folder, vocabulary)
    for file in (sentence_transformers.MODULES_FILE, sentence_transformers.ENCODER_FILE):
        fetch(file, needed=False)
    if casing and sentence_transformers.lowers_case(folder):
        casing = dataclasses.replace(casing, do_lower_case=True)
        if isinstance(vocabulary, JsonVocabulary):
            vocabulary = tokenizer_files.lower_cased(vocabulary)
    assets = Assets(config, vocabulary, casing, task, notes.facts)
    sentencepiece_file = unsupported_tokenizers.find_sentencepiece(folder)
    return Source(name, assets, read_weights, read_modules, read_datasets, labels, sentencepiece_file)
