"""Finds a model by whatever the user calls it: a checkpoint, a run's folder, an export or a hub name."""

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
    saved_model_reader,
    sentence_transformers,
    tokenizer_files,
    tokenizer_json,
    unsupported_tokenizers,
    upgrades,
)
from bertsmith.formats.assets import CONFIG_FILE, NOTES_FILE, Assets, read_vocabulary
from bertsmith.formats.model_folder import Fetch, fetch_from, has_file, read_object, reading
from bertsmith.formats.saved_model_reader import SAVED_MODEL_FILE
from bertsmith.formats.sentence_transformers import SentenceModules
from bertsmith.formats.tokenizer_files import VOCAB_FILE
from bertsmith.model.architecture import MASKED_LM_TRANSFORM, Architecture
from bertsmith.model.bert_config import POOLER, TASK_DENSE, BertConfig
from bertsmith.model.config_files import read_config, refuse_variant
from bertsmith.model.task_heads import HEADS, TaskInfo, TaskName
from bertsmith.text.casing import Casing, guess_casing
from bertsmith.text.json_tokenizer import JsonVocabulary
from bertsmith.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

BEST_POOLING = "best_pooling"  # This is a key of a model's facts.

# A user who gives one of these files means the model that it belongs to.
_MODEL_FILE = re.compile(
    r"checkpoint|saved_model\.pb|(bert_)?config\.json|model(-\d+-of-\d+)?\.safetensors.*"
)
# A head on whole texts reads through one of these, so a model without any must be a tagger.
_POOLING_KERNELS = (f"{POOLER}/kernel", f"{TASK_DENSE}/kernel", f"{MASKED_LM_TRANSFORM}/dense/kernel")

Weights = dict[str, np.ndarray]
ReadModules = Callable[[], SentenceModules | None]


def no_modules() -> None:
    """Stands in as the `ReadModules` of a model that has no sentence-transformers modules."""


@dataclasses.dataclass
class Source:
    """A model that has been found. What is large, or what few commands need, is read on first use."""

    name: str  # This is its checkpoint's prefix, its folder or its name on the hub.
    assets: Assets
    _read_weights: Callable[[], Weights]
    read_sentence_modules: ReadModules = no_modules
    read_datasets: Callable[[], set[str]] = set  # This returns the data sets that its model card names.
    labels: tuple[str, ...] = ()  # Its config.json may have these, even if its class shows no task.
    sentencepiece_file: str | None = None  # This explains why the model has no vocabulary.

    @functools.cached_property
    def weights(self) -> Weights:
        """Returns the weights under the original's names, without any optimizer's state."""
        weights = self._read_weights()
        for name, value in weights.items():
            if value.dtype.kind == "f" and not np.isfinite(value).all():
                raise BertsmithError(f"{name} in {self.name} has NaN or infinity. Use another checkpoint.")
        return weights

    def take_weights(self) -> Weights:
        """Returns the weights and forgets them, so that this copy does not stay in memory for a whole run."""
        weights = self.weights
        del self.weights
        return weights

    @property
    def digest(self) -> str:
        return digest_of(self.weights)

    @property
    def pools_mean(self) -> bool:
        """Returns whether the model was trained for the mean of its tokens to stand for a text."""
        try:
            modules = self.read_sentence_modules()
        except BertsmithError:  # Modules that cannot be applied are not needed here.
            return False
        return modules is not None and modules.head.poolings == ("mean",)

    @property
    def prefers_mean(self) -> bool:
        """Returns whether the mean of its tokens says more about a text than [CLS] does.

        Under the fast recipe, [CLS] sees only its neighbours. Further pretraining notes that in the facts.
        """
        facts = self.assets.facts
        return facts.get("recipe") == "fast" or facts.get(BEST_POOLING) == "mean" or self.pools_mean

    def possible_tasks(self) -> list[TaskInfo]:
        """Returns each task that its head may be for, as its files or else its weights tell."""
        stored_task = self.assets.task
        if stored_task:
            return [] if stored_task.name == "embed" else [stored_task]
        if f"{HEADS['qa'].prefix}output_bias" in self.weights:
            return [TaskInfo("qa")]
        if "output_bias" not in self.weights:
            return []

        # Forks of run_classifier.py give every kind of head the same names.
        outputs = self.weights["output_bias"].size
        labels = self.labels if len(self.labels) == outputs else huggingface_reader.unnamed_labels(outputs)
        task_names: list[TaskName]
        if not any(name in self.weights for name in _POOLING_KERNELS):
            task_names = ["tag"]
        elif outputs > 1:
            task_names = ["classify", "multilabel", "tag", "regress"]
        else:
            task_names = ["regress"]
        return [TaskInfo(name, labels) for name in task_names]


def digest_of(weights: Weights) -> str:
    """Returns a short digest of the weights' names and values."""
    digest = hashlib.sha256()
    for name, value in sorted(weights.items()):
        digest.update(name.encode() + value.tobytes())
    return digest.hexdigest()[:16]


def open_model(name: str, config_file: str | None = None) -> Source:
    """Finds a model that bertsmith can run, and reads all but its weights.

    `config_file` stands in for the model's own config.
    """
    source = find_model(name, config_file)
    if source.assets.config and not upgrades.ignores_variant_keys(assets_folder(_folder_of(name))):
        refuse_variant(vars(source.assets.config), source=config_file or f"The config of {source.name}")
    return source


def find_model(name: str, config_file: str | None = None) -> Source:
    """Finds a model as `open_model` does, but accepts any variant of BERT, for a program that builds one."""
    prefix = checkpoint.SUFFIX.sub("", name)
    if files.exists(prefix + checkpoint.INDEX_SUFFIX):
        return _open_checkpoint(prefix, config_file)
    if files.is_dir(name):
        return _open_folder(name, config_file)
    if files.exists(prefix + checkpoint.DATA_SUFFIX):
        raise BertsmithError(f"{prefix}.index is missing. Copy it beside the checkpoint's .data file.")
    if not files.exists(name):
        snapshot = _find_on_hub(name)
        return _open_huggingface(snapshot.folder, config_file, name, snapshot.fetch)
    folder, base_name = os.path.split(name)
    if _MODEL_FILE.fullmatch(base_name):
        return _open_folder(folder or ".", config_file)
    if name.endswith((".bin", ".pt", ".pth", ".pkl")):
        raise huggingface_reader.pickle_refusal(name)
    raise BertsmithError(f"{name} is not a model. Give a checkpoint, an unpacked folder or a hub name.")


def find_vocabulary(name: str) -> tuple[Vocabulary, Casing | None]:
    """Returns the vocabulary in a file or of a model, and its casing if known. It reads no weights."""
    folder = _folder_of(name)
    is_file = files.exists(name) and not files.is_dir(name) and not checkpoint.SUFFIX.search(name)
    if is_file and not tokenizer_files.is_part_of_folder(name):
        if name.endswith(".json"):
            return tokenizer_files.read_json_file(name), None
        return tokenizer_files.read_wordpiece_file(name, name=name), _recorded_casing(folder)

    vocabulary = read_vocabulary(folder, name=name)
    if vocabulary is None:
        unsupported_tokenizers.refuse_sentencepiece(unsupported_tokenizers.find_sentencepiece(folder), name)
        raise BertsmithError(
            f"{name} has no {VOCAB_FILE} and no tokenizer.json. Give a model, or the vocabulary file itself."
        )
    return vocabulary, _model_casing(folder, vocabulary)


def find_config(name: str) -> Architecture | None:
    """Returns the config of the model that a vocabulary comes with, if bertsmith can run that model."""
    folder = _folder_of(name)
    try:
        if has_file(folder, CONFIG_FILE):
            return read_config(os.path.join(folder, CONFIG_FILE))
        if has_file(folder, huggingface_reader.CONFIG_FILE):
            config, _ = huggingface_reader.read_config(folder, name=name)
            return config
    except BertsmithError:
        pass  # The vocabulary is of use without its model.
    return None


def assets_folder(folder: str) -> str:
    """Returns where the assets of a checkpoint in `folder` lie. The `best` one shares those of its run."""
    folder = folder.rstrip("/") or folder
    full_path = folder if files.is_remote(folder) else os.path.abspath(folder)
    if os.path.basename(full_path) != checkpoint.BEST_FOLDER:
        return folder
    has_own_assets = has_file(folder, NOTES_FILE) or has_file(folder, VOCAB_FILE)
    return folder if has_own_assets else os.path.dirname(full_path)


def _folder_of(name: str) -> str:
    """Returns the folder that describes the model, or that holds the file, of this name."""
    if files.is_dir(name):
        return assets_folder(name)
    if files.exists(checkpoint.SUFFIX.sub("", name) + checkpoint.INDEX_SUFFIX):
        return assets_folder(os.path.dirname(name))
    if files.exists(name):
        return os.path.dirname(name)
    return _find_on_hub(name).folder


def _recorded_casing(folder: str) -> Casing | None:
    return tokenizer_files.read_casing(folder) or Assets.load_notes(folder).casing


def _model_casing(folder: str, vocabulary: Vocabulary | None) -> Casing | None:
    if vocabulary and vocabulary.own_casing:
        return vocabulary.own_casing
    casing = _recorded_casing(folder)
    # Some models on the hub, BERT-Tiny among them, have no tokenizer settings and are meant to need none.
    if casing is None and vocabulary is not None and has_file(folder, huggingface_reader.CONFIG_FILE):
        return guess_casing(vocabulary)
    return casing


def _find_on_hub(name: str) -> hub.Snapshot:
    """Returns the hub's model for a name that is not on disk, with its config and tokenizer fetched."""
    if not hub.is_name(name):
        raise _no_such_path(name)
    snapshot = hub.snapshot(name)
    snapshot.fetch(huggingface_reader.CONFIG_FILE)
    tokenizer_files.fetch_files(snapshot.fetch)
    if not snapshot.folder:
        raise BertsmithError(
            f"{name} on the Hugging Face Hub has no config or vocabulary. Name a BERT model."
        )
    config = read_object(snapshot.folder, huggingface_reader.CONFIG_FILE)
    snapshot.fetch(NOTES_FILE, needed=huggingface_reader.NOTES_KEY in config)
    return snapshot


def _no_such_path(path: str) -> BertsmithError:
    folder, base_name = os.path.split(path.rstrip("/"))
    neighbours = {checkpoint.SUFFIX.sub("", entry) for entry in files.list_dir(folder)} - {base_name}
    similar = difflib.get_close_matches(base_name, sorted(neighbours), n=1)
    hint = f"Did you mean {os.path.join(folder, similar[0])}?" if similar else "Check the path."
    return BertsmithError(f"There is no file or folder {path}. {hint}")


def _open_folder(folder: str, config_file: str | None) -> Source:
    steps = checkpoint.list_steps(folder)
    if steps:
        return _open_checkpoint(checkpoint.prefix_at(folder, steps[-1]), config_file)

    entries = files.list_dir(folder)
    if huggingface_reader.WEIGHTS_FILE in entries or huggingface_reader.INDEX_FILE in entries:
        return _open_huggingface(folder, config_file, folder, fetch_from(folder))

    prefixes = [
        os.path.join(folder, entry.removesuffix(checkpoint.INDEX_SUFFIX))
        for entry in entries
        if entry.endswith(checkpoint.INDEX_SUFFIX)
    ]
    if len(prefixes) > 1:
        raise BertsmithError(f"{folder} holds several checkpoints. Give one: {listing(prefixes)}.")
    if prefixes:
        return _open_checkpoint(prefixes[0], config_file)

    if SAVED_MODEL_FILE in entries:
        assets = Assets.load(folder, config_file=config_file)
        return Source(folder, assets, functools.partial(saved_model_reader.read_weights, folder))
    if any(entry.startswith("pytorch_model") for entry in entries):
        raise huggingface_reader.pickle_refusal(folder)
    raise BertsmithError(
        f"{folder} holds no model: no checkpoint (*.index), model.safetensors or {SAVED_MODEL_FILE}. "
        "Check the path, or wait for the run's first checkpoint."
    )


def _open_checkpoint(prefix: str, config_file: str | None) -> Source:
    folder = assets_folder(os.path.dirname(prefix))
    assets = Assets.load(folder, config_file=config_file)
    return Source(
        prefix,
        assets,
        functools.partial(_read_checkpoint_weights, prefix),
        read_sentence_modules=lambda: assets.modules,
        sentencepiece_file=None if assets.vocabulary else unsupported_tokenizers.find_sentencepiece(folder),
    )


def _read_checkpoint_weights(prefix: str) -> Weights:
    shapes = checkpoint.shapes(prefix)
    if any("/.ATTRIBUTES/" in name for name in shapes):
        raise BertsmithError(
            f"{prefix} is a TF2 object-based checkpoint, as Model Garden and Keras write, whose weights "
            "lack BERT's names. Give the same model's name-based (TF1) checkpoint or its Hugging Face "
            "folder, or save its variables under google-research/bert's names."
        )
    return checkpoint.read(prefix, checkpoint.without_training_state(shapes))


def _open_huggingface(folder: str, config_file: str | None, name: str, fetch: Fetch) -> Source:
    assets = _read_huggingface_assets(folder, config_file, name, fetch)
    config_class = type(assets.config) if assets.config else BertConfig
    width = assets.config.hidden_size if assets.config else BertConfig.hidden_size

    def read_weights() -> Weights:
        fetch(huggingface_reader.INDEX_FILE, needed=False)
        absent = [file for file in huggingface_reader.weight_files(folder) if not has_file(folder, file)]
        is_on_hub = name != folder
        if absent and is_on_hub:
            logger.info(f"Downloading the weights of {name}.")
        for file in absent:
            fetch(file)
        return huggingface_reader.read_weights(folder, config_class, assets.task, name=name)

    # Only a command that applies or writes the modules reads them, so that no other stops over them.
    @functools.cache
    def read_modules() -> SentenceModules | None:
        return sentence_transformers.read_modules(folder, fetch, name=name, width=width)

    return Source(
        name,
        assets,
        read_weights,
        read_sentence_modules=read_modules,
        read_datasets=functools.partial(_read_datasets, folder, fetch),
        labels=_labels_in_config(folder, name),
        sentencepiece_file=unsupported_tokenizers.find_sentencepiece(folder),
    )


def _read_huggingface_assets(folder: str, config_file: str | None, name: str, fetch: Fetch) -> Assets:
    notes = Assets.load_notes(folder)
    config = None
    task = None
    if has_file(folder, huggingface_reader.CONFIG_FILE):
        config, task = huggingface_reader.read_config(folder, name=name)
    if config_file:
        config = read_config(config_file)
    if task and notes.task and task.name == notes.task.name:
        # Our notes have the task's settings. The config's labels win, since a user may have renamed them.
        task = dataclasses.replace(notes.task, labels=task.labels or notes.task.labels)

    vocabulary = read_vocabulary(folder, name=name)
    if config and not upgrades.counts_every_position(folder):
        config = roberta_positions.as_trained_by_transformers(config, vocabulary)

    casing = _model_casing(folder, vocabulary)
    fetch(sentence_transformers.MODULES_FILE, needed=False)
    fetch(sentence_transformers.ENCODER_FILE, needed=False)
    if casing and sentence_transformers.lowers_case(folder):
        casing = dataclasses.replace(casing, do_lower_case=True)
        if isinstance(vocabulary, JsonVocabulary):
            vocabulary = tokenizer_json.lower_cased(vocabulary)
    return Assets(config, vocabulary, casing, task, notes.facts)


def _labels_in_config(folder: str, name: str) -> tuple[str, ...]:
    try:
        with reading(name):
            return huggingface_reader.read_labels(read_object(folder, huggingface_reader.CONFIG_FILE), name)
    except BertsmithError:  # The model may have no head, and then bad labels do no harm.
        return ()


def _read_datasets(folder: str, fetch: Fetch) -> set[str]:
    try:
        has_card = fetch("README.md")
    except BertsmithError as error:
        raise BertsmithError(
            f"{error} For predict and evaluate, --null_score_diff_threshold settles it: "
            '0 allows "no answer", and inf does not.'
        ) from error
    return hub.datasets_on_card(os.path.join(folder, "README.md")) if has_card else set()
