"""Gives a text a vector for search: near those of its matches, and far from the rest of the batch.

An example is a query and its passage, perhaps with a hard negative; or one text with a label, which any
other text with that label matches. A row's labels mark the tokens that are pooled.
Shapes: B batch, C candidates (B, or 2 B with hard negatives), W the vectors' width.
"""

import dataclasses
import functools
import hashlib
import itertools
import json
import logging
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from bertsmith.errors import BertsmithError
from bertsmith.estimator.metrics import Metric, accuracy
from bertsmith.finetuning.embed_batches import ROLES, SearchBatches
from bertsmith.finetuning.options import TaskOptions
from bertsmith.finetuning.task import Features, Feed, Task, Use
from bertsmith.formats.assets import Assets
from bertsmith.formats.sentence_transformers import SentenceModules
from bertsmith.model import heads
from bertsmith.model.architecture import Shapes
from bertsmith.model.networks import network_for
from bertsmith.readers.columns import listed
from bertsmith.readers.data_file import DataFile, read_lines_unless_parquet
from bertsmith.readers.search import Collection, SearchExample, count_unmatched, has_pairs, read_search
from bertsmith.readers.search_columns import SearchColumns
from bertsmith.readers.search_corpus import SearchCorpus
from bertsmith.readers.texts import columns_for_unlabelled, read_unlabelled
from bertsmith.text.batches import Batching, Row
from bertsmith.text.tokenizer import room_for

logger = logging.getLogger(__name__)

_SCALE = 20  # A cosine times this is a logit.
_LEFT_OUT_LOGIT = -1e4


class Embed(Task[SearchExample]):
    DEFAULTS: ClassVar = {"max_seq_length": None}
    NAME = "embed"
    MAIN_METRIC = "eval_ndcg_at_10"
    CHOICES = None
    UNIT = "rows"
    HAS_ROW_LOSS = False
    LEARNING_RATE = 1e-3
    STUDENT_LR_MULTIPLIER = 1
    SENTENCE_VECTORS_LR_MULTIPLIER = 0.25
    ENOUGH_STEPS = 300

    modules: SentenceModules

    def __init__(self, assets: Assets, options: TaskOptions) -> None:
        super().__init__(assets, options)
        self.modules = assets.modules or SentenceModules()
        if self.is_new and not options.max_seq_length:
            self.max_length = min(self.max_length, self.modules.max_seq_length or self.max_length)
        self.settings["max_seq_length"] = self.max_length
        self._query_prompt = self._first_prompt("query")
        self._passage_prompt = self._first_prompt("document", "passage", "corpus")
        prompts = (self._query_prompt, self._passage_prompt, self.modules.default_prompt)
        self._unpooled_tokens = {each: self.modules.unpooled_tokens(each, self.tokenizer) for each in prompts}
        self._collection = Collection(
            self._data_file(options.get("corpus_file")),
            self._data_file(options.get("query_file")),
            options.skip_bad_lines,
        )

    def _data_file(self, path: str | None) -> DataFile | None:
        return DataFile(path, self.options.input_encoding) if path else None

    def _first_prompt(self, *names: str) -> str:
        """Returns the first of these prompts that the model has, or else its default one."""
        name = next((name for name in names if self.modules.prompts.get(name)), None)
        return self.modules.prompt(name)

    @property
    def shapes(self) -> Shapes:
        parts = self.config.parts(None)
        return parts["encoder"] | parts.get("pooler", {})

    @property
    def soft_target_width(self) -> int:
        tokens = np.ones((1, 1, self.config.hidden_size), np.float32)
        return self.modules.head(tokens, tokens[..., 0]).shape[-1]

    @property
    def search_corpus(self) -> SearchCorpus | None:
        return self._collection.corpus

    def _chooser(self, use: Use) -> SearchColumns:
        columns = dataclasses.replace(self.columns(use), skip_bad_lines=bool(self.options.skip_bad_lines))
        negatives = listed(self.options.get("negative_column") or None)
        return SearchColumns(columns, negatives, are_remembered_settled=use == "train")

    def read(self, file: DataFile, use: Use) -> list[SearchExample]:
        chooser = self._chooser(use)
        examples = self.require_some(file, read_search(file, chooser, self._collection))
        if len(examples[0].texts) > 1:
            examples = self._checked_pairs(file, examples, use)
        else:
            self._check_labelled_texts(file, examples, use)
        if use == "train":
            named = [*chooser.columns.texts, *chooser.negatives]
            self.settings["text_columns"] = named or list(chooser.columns.remembered)
            self.settings["texts_a_row"] = max(len(example.texts) for example in examples)
        return examples

    def _checked_pairs(self, file: DataFile, examples: list[SearchExample], use: Use) -> list[SearchExample]:
        matched = [example for example in examples if example.grade]
        if not matched:
            raise BertsmithError(f"No pair in {file} is a match. Give matches a grade above 0.")
        unmatched = count_unmatched(examples)
        if unmatched:
            fate = "They are left out" if use == "train" else "Each scores 0, as in pytrec_eval"
            logger.info(f"{file}: queries without any match: {unmatched:,}. {fate}.")
        if use != "train":
            return examples
        if len({text for example in matched for text in example.texts[1:]}) < 2:
            raise BertsmithError(f"Every passage in {file} is the same. Give two or more.")
        return matched

    def _check_labelled_texts(self, file: DataFile, examples: list[SearchExample], use: Use) -> None:
        first_lines: dict[Any, int] = {}
        for example in examples:
            if not example.texts[0].strip():
                raise file.error(example.line, "a text is empty. Fill it in, or delete the row.")
            first_lines.setdefault(example.label, example.line)
        if not 1 < len(first_lines) < len(examples):
            raise BertsmithError(f"{file} needs two labels or more, and two texts that share one. Add some.")
        if self.is_new:
            self.refuse_two_spellings(file, first_lines)
        if use != "train" and self._collection.corpus_file:
            raise BertsmithError(
                f"{file} has labelled texts, which search each other. Leave --corpus_file out."
            )

    def read_unlabelled(self, file: DataFile) -> list[SearchExample]:
        """Returns each text alone, also those of a file that is like the training file."""
        lines = read_lines_unless_parquet(file)
        chooser = self._chooser("predict")
        columns = columns_for_unlabelled(file, lines, chooser.columns)
        chooser = dataclasses.replace(chooser, columns=columns, is_any_column_harmless=True)
        if has_pairs(file, lines, chooser):
            rows: Sequence[Any] = read_search(file, chooser, self._collection, lines)
        else:
            rows = read_unlabelled(
                file, dataclasses.replace(columns, remembered=columns.remembered[:1]), lines
            )
        return [SearchExample(row.line, (text,)) for row in rows for text in row.texts if text.strip()]

    def identity(self, example: SearchExample) -> tuple[str, ...]:
        return example.texts[:1]

    def unit(self, examples: list[SearchExample]) -> str:
        return {1: "texts", 2: "pairs", 3: "triplets"}[max(len(example.texts) for example in examples)]

    def scoring_digest(self, rows_digest: str, examples: list[SearchExample]) -> str:
        corpus = self.search_corpus
        grades = [example.grade for example in examples]
        if not corpus and set(grades) == {1}:
            return rows_digest
        places = [example.place_in_corpus for example in examples]
        identity = json.dumps([rows_digest, corpus.digest if corpus else None, grades, places])
        return hashlib.sha256(identity.encode()).hexdigest()[:12]

    def rows(self, file: DataFile, examples: list[SearchExample]) -> list[list[Row]]:
        prompted = [list(zip(self._prompts_for(each), each.texts, strict=True)) for each in examples]
        distinct = list(dict.fromkeys(itertools.chain.from_iterable(prompted)))
        framed = self.framed(file, [(prompt + text,) for prompt, text in distinct], "texts")
        framed_by_text = dict(zip(distinct, framed, strict=True))

        @functools.cache
        def row_of(prompt: str, text: str, number: int) -> Row:
            return self._with_pooled_tokens(framed_by_text[prompt, text], prompt, number)

        label_numbers: dict[str | None, int] = {}
        groups = []
        for example, texts in zip(examples, prompted, strict=True):
            number = label_numbers.setdefault(example.label, len(label_numbers))
            groups.append([row_of(prompt, text, number) for prompt, text in texts])
        return groups

    def passage_row(self, text: str) -> Row:
        """Returns the row for a passage of the corpus."""
        ids = self.tokenizer.encode(self._passage_prompt + text)[: room_for(self.tokenizer, self.max_length)]
        return self._with_pooled_tokens(self.row([], ids), self._passage_prompt, 0)

    def _with_pooled_tokens(self, row: Row, prompt: str, number: int) -> Row:
        """Gives each pooled token a label, and each other NaN, which means no weight.

        The label could be any number. It is that of the example's label, so that the data's digest covers it.
        """
        labels = np.full(len(row.inputs.input_ids), number, np.float32)
        labels[: min(self._unpooled_tokens[prompt], len(labels) - 1)] = np.nan
        return row._replace(labels=labels)

    def streaming_batching(self, size: int) -> Batching:
        """Returns the batching for rows that are not known beforehand."""
        return Batching(
            size, self.choices, self.LABEL_TYPE, self.max_length if self.has_fixed_shapes else None
        )

    def _prompts_for(self, example: SearchExample) -> list[str]:
        """Returns the prompt for each of an example's texts."""
        if len(example.texts) == 1:
            return [self.modules.default_prompt]
        return [self._query_prompt] + [self._passage_prompt] * (len(example.texts) - 1)

    def logits(self, features: Features, is_training: bool) -> tf.Tensor:
        """Returns the vectors [B, W], each of length 1."""
        pooled = features["label_weights"]
        pooled += tf.cast(tf.reduce_sum(pooled, 1, True) == 0, tf.float32)  # A filler must not give NaN.
        hidden = network_for(self.config).encode(features, is_training).layers[-1]
        return tf.math.l2_normalize(self.modules.head(hidden, pooled), -1)

    def outputs(self, features: Features) -> Features:
        return {"logits": self.logits(features, is_training=False)}

    def feed(self, examples: list[SearchExample], groups: list[list[Row]]) -> Feed:
        batching = self.training_batching([row for group in groups for row in group])
        batches = SearchBatches(examples, groups, batching, empty_row=Row(self.tokenizer.frame([[]])))
        return Feed(batches.sorting_lengths(), batches.batch)

    def loss(self, features: Features, params: Mapping[str, Any]) -> tuple[tf.Tensor, dict[str, Metric]]:
        vectors = self._vectors_by_role(features)
        loss = 0.0
        metrics = {}
        if "targets" in features:  # These are a teacher's vectors.
            distances = 1 - tf.reduce_sum(vectors["query"] * features["targets"], 1)
            total_weight = params["weight_totals"].get("target_weights")
            loss += heads.weighted_mean(distances, features["target_weights"], total_weight)
        if "competes" in features:
            whole = params["whole_batch"](vectors | {"competes": features["competes"]})
            candidates = tf.concat([whole[role] for role in ROLES[1:] if role in whole], 0)  # [C, W]
            cosines = tf.matmul(whole["query"], candidates, transpose_b=True)  # [B, C]
            logits = tf.where(whole["competes"] > 0, _SCALE * cosines, _LEFT_OUT_LOGIT)
            own_passages = tf.range(tf.shape(cosines)[0])
            weights = tf.reduce_max(whole["competes"], 1)  # It is 0 for a query without a passage.
            losses = tf.nn.sparse_softmax_cross_entropy_with_logits(own_passages, logits)
            loss += heads.weighted_mean(losses, weights)
            metrics["accuracy"] = accuracy(own_passages, tf.argmax(logits, -1), weights)
        return loss, metrics

    def _vectors_by_role(self, features: Features) -> dict[str, tf.Tensor]:
        """Returns training's vectors [B, W] for each role that the batch has."""
        vectors = {}
        for role in ROLES:
            prefix = f"{role}_"
            own = {name.removeprefix(prefix): features[name] for name in features if name.startswith(prefix)}
            if not own:
                continue
            # The lengths of the two parts depend on the data, and XLA cannot compile that.
            if role == "query" or self.has_fixed_shapes or self.has_bucketed_lengths:
                vectors[role] = self.logits(own, is_training=True)
            else:
                vectors[role] = self._vectors_in_two_parts(own)
        return vectors

    def _vectors_in_two_parts(self, features: Features) -> tf.Tensor:
        """Returns training's vectors. The longest quarter runs apart, so that the rest has little padding."""
        lengths = tf.reduce_sum(features["input_mask"], 1)
        shortest_first = tf.argsort(lengths, stable=True)
        short_count = 3 * tf.size(lengths) // 4
        # Neither part may be empty, so a batch of one row is in both. Only its first vector is kept.
        short_rows = shortest_first[: tf.maximum(short_count, 1)]
        long_rows = shortest_first[short_count:]
        parts = []
        for rows in (short_rows, long_rows):
            longest = tf.reduce_max(tf.gather(lengths, rows))
            part = {name: tf.gather(values, rows)[:, :longest] for name, values in features.items()}
            parts.append(self.logits(part, is_training=True))
        return tf.gather(tf.concat(parts, 0), tf.math.invert_permutation(shortest_first))

    def soft_targets(self, rows: list[Row], logits: list[np.ndarray]) -> np.ndarray:
        return np.stack(logits)

    def with_soft_targets(self, groups: list[list[Row]], soft_targets: np.ndarray) -> list[list[Row]]:
        """Returns the rows with the teacher's vectors as targets.

        The vectors are turned onto their principal axes, and cut or padded to the student's width.
        """
        width = self.soft_target_width
        axes = np.linalg.eigh((soft_targets.T @ soft_targets).astype(float))[1][:, ::-1][:, :width]
        axes *= np.sign(axes[np.abs(axes).argmax(0), range(axes.shape[1])])  # Libraries differ in the signs.
        targets = soft_targets @ np.pad(axes, [(0, 0), (0, width - axes.shape[1])]).astype(np.float32)
        targets /= np.maximum(np.linalg.norm(targets, axis=1, keepdims=True), 1e-12)
        return [[row._replace(targets=own[None])] for (row,), own in zip(groups, targets, strict=True)]

    def stratum(self, example: SearchExample) -> Any:
        return example.label
