"""Gives a text a vector for search: near those of its matches, and far from the rest of the batch.

An example is a query and its passage, perhaps with a hard negative; or one text with a label, which any
other text with that label matches. A row's labels mark the tokens that are pooled.
Shapes: B batch, C candidates (B, or 2 B with hard negatives), W the vectors' width.
"""

import collections
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from bertsmith.errors import BertsmithError
from bertsmith.estimator.metrics import Metric, accuracy
from bertsmith.finetuning.embed_batches import ROLES, SearchBatches
from bertsmith.finetuning.options import TaskOptions
from bertsmith.finetuning.retrieval import score_retrieval
from bertsmith.finetuning.task import Evaluation, Features, Feed, NothingToScore, Prediction, Use
from bertsmith.finetuning.text_task import TextTask
from bertsmith.formats.assets import Assets
from bertsmith.formats.sentence_transformers import SentenceModules
from bertsmith.model import heads
from bertsmith.model.architecture import Shapes
from bertsmith.model.networks import network_for
from bertsmith.readers.columns import Columns
from bertsmith.readers.data_file import DataFile
from bertsmith.readers.rows import Text
from bertsmith.text.batches import Row

_SCALE = 20  # A cosine times this is a logit.
_LEFT_OUT_LOGIT = -1e4
_PAIRS = (
    *("query passage", "query document", "query positive", "query pos", "query answer", "anchor positive"),
    *("question answer", "question passage", "question context", "premise hypothesis"),
    *("text text_pair", "text_a text_b", "text1 text2", "sentence1 sentence2", "question1 question2"),
)
_TRIPLETS = [f"{pair} {third}" for pair in _PAIRS for third in ("negative", "neg", "hard_negative")]


class Embed(TextTask):
    DEFAULTS: ClassVar = {"max_seq_length": None}
    NAME = "embed"
    MAIN_METRIC = "eval_ndcg_at_10"
    CHOICES = None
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

    def columns(self, use: Use) -> Columns:
        usual = super().columns(use)
        negative = self.options.get("negative_column")
        return dataclasses.replace(
            usual,
            texts=[*usual.texts, negative] if negative else usual.texts,
            usual_texts=[*(name for name in usual.usual_texts if " " not in name), *_PAIRS, *_TRIPLETS],
            usual_labels=[*usual.usual_labels, "score"],
            are_pairs_matches=True,
        )

    def check_texts(self, file: DataFile, examples: list[Text]) -> None:
        """Accepts any file. A model reads each text alone, so files may differ in their texts a row."""

    def take_labels(
        self, file: DataFile, examples: list[Text], use: Use, naming: Mapping[str, str]
    ) -> list[Text]:
        for example in examples:
            if not all(map(str.strip, example.texts[:2])):
                raise file.error(example.line, "a text is empty. Fill it in, or delete the row.")
        if len(examples[0].texts) > 1:
            if use == "train" and len({text for each in examples for text in each.texts[1:]}) < 2:
                raise BertsmithError(f"Every passage in {file} is the same. Give two or more.")
        elif not 1 < len({example.label for example in examples}) < len(examples):
            raise BertsmithError(f"{file} needs two labels or more, and two texts that share one. Add some.")
        # A row may lack its hard negative.
        return [each._replace(texts=tuple(filter(str.strip, each.texts))) for each in examples]

    def rows(self, file: DataFile, examples: list[Text]) -> list[list[Row]]:
        prompted = [
            (prompt, text)
            for example in examples
            for prompt, text in zip(self._prompts_for(example), example.texts, strict=True)
        ]
        framed = iter(self.framed(file, [(prompt + text,) for prompt, text in prompted]))
        prompts = {prompt for prompt, _ in prompted}
        unpooled_tokens = {prompt: self.modules.unpooled_tokens(prompt, self.tokenizer) for prompt in prompts}

        # A pooled token's label could be any number. It is that of the example's label, so that the data's
        # digest covers the labels. NaN gives a token no weight.
        label_numbers: dict[Any, int] = {}
        groups = []
        for example in examples:
            number = label_numbers.setdefault(example.label, len(label_numbers))
            rows = []
            for prompt in self._prompts_for(example):
                row = next(framed)
                labels = np.full(len(row.inputs.input_ids), number, np.float32)
                labels[: min(unpooled_tokens[prompt], len(labels) - 1)] = np.nan
                rows.append(row._replace(labels=labels))
            groups.append(rows)
        return groups

    def _prompts_for(self, example: Text) -> list[str]:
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

    def feed(self, examples: list[Text], groups: list[list[Row]]) -> Feed:
        batching = self.batching(0, [row for group in groups for row in group])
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
            if role == "query" or self.has_fixed_shapes:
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

    def targets(self, label: Any) -> Sequence[Any]:
        return ()

    def stratum(self, example: Text) -> Any:
        return example.label

    def decode(self, example: Text, rows: list[Row], logits: list[np.ndarray]) -> Prediction:
        return {"vectors": logits}

    def score(self, examples: list[Text], predictions: list[Prediction]) -> Evaluation:
        """Scores a search of all the file's passages by each distinct query.

        In a file of labelled texts, each text searches the others for those with its label.
        """
        are_pairs = len(examples[0].texts) > 1
        first_passage = 1 if are_pairs else 0
        passage_numbers: dict[str, int] = {}
        passage_vectors: list[np.ndarray] = []
        query_vectors: dict[str, np.ndarray] = {}
        # Queries are in one group if they are the same text, or else if they share their label.
        group_of: dict[str, Any] = {}
        relevant: dict[Any, set[int]] = collections.defaultdict(set)
        for example, prediction in zip(examples, predictions, strict=True):
            vectors = prediction["vectors"]
            for text, vector in zip(example.texts[first_passage:], vectors[first_passage:], strict=True):
                if text not in passage_numbers:
                    passage_numbers[text] = len(passage_vectors)
                    passage_vectors.append(vector)
            query = example.texts[0]
            group = query if are_pairs else example.label
            query_vectors.setdefault(query, vectors[0])
            group_of.setdefault(query, group)
            relevant[group].add(passage_numbers[example.texts[first_passage]])

        queries = list(query_vectors)
        own_passages = None
        if not are_pairs:
            queries = [query for query in queries if len(relevant[group_of[query]]) > 1]
            if not queries:
                raise NothingToScore("No two of the texts to score have the same label. Give some that do.")
            own_passages = [passage_numbers[query] for query in queries]
        return score_retrieval(
            np.stack([query_vectors[query] for query in queries]),
            np.stack(passage_vectors),
            [relevant[group_of[query]] for query in queries],
            own_passages,
        )
