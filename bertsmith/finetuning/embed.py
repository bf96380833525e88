"""Gives a text a vector for search: near those of its matches, and far from the rest of the batch.

An example is a query and its passage, perhaps with a hard negative; or one text with a label, which any
other text with that label matches. A row's labels mark the tokens that are pooled.
Shapes: B batch, C candidates (B, or 2 B with hard negatives), W the vectors' width.
"""

import collections
import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np
import tensorflow as tf

from bertsmith.errors import BertsmithError
from bertsmith.estimator.metrics import Metric, accuracy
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

_SCALE = 20  # From cosines to logits.
_ROLES = ("query", "passage", "negative")
_PROMPT_NAMES = (("query",), ("document", "passage", "corpus"))
_PAIRS = (
    *("query passage", "query document", "query positive", "query pos", "query answer", "anchor positive"),
    *("question answer", "question passage", "question context", "premise hypothesis"),
    *("text text_pair", "text_a text_b", "text1 text2", "sentence1 sentence2", "question1 question2"),
)
_TRIPLETS = [f"{pair} {third}" for pair in _PAIRS for third in ("negative", "neg", "hard_negative")]


class Embed(TextTask):
    DEFAULTS: ClassVar = {"max_seq_length": None}
    NAME, MAIN_METRIC, CHOICES, HAS_ROW_LOSS = "embed", "eval_ndcg_at_10", None, False
    LEARNING_RATE, STUDENTS_PACE, PACE_FROM_GOOD_VECTORS, ENOUGH_STEPS = 1e-3, 1, 0.25, 300

    modules: SentenceModules

    def __init__(self, assets: Assets, options: TaskOptions) -> None:
        super().__init__(assets, options)
        self.modules = assets.modules or SentenceModules()
        if self.is_new and not options.max_seq_length:
            self.max_length = min(self.max_length, self.modules.max_seq_length or self.max_length)
        self.settings["max_seq_length"] = self.max_length
        self._prompts = [
            self.modules.prompt(next(filter(self.modules.prompts.get, names), None))
            for names in _PROMPT_NAMES
        ]

    @property
    def shapes(self) -> Shapes:
        parts = self.config.parts(None)
        return parts["encoder"] | parts.get("pooler", {})

    @property
    def lesson_width(self) -> int:
        tokens = np.ones((1, 1, self.config.hidden_size), np.float32)
        return self.modules.head(tokens, tokens[..., 0]).shape[-1]

    def columns(self, use: Use) -> Columns:
        usual, negative = super().columns(use), self.options.get("negative_column")
        return dataclasses.replace(
            usual,
            texts=[*usual.texts, negative] if negative else usual.texts,
            usual_texts=[*(name for name in usual.usual_texts if " " not in name), *_PAIRS, *_TRIPLETS],
            usual_labels=[*usual.usual_labels, "score"],
            are_pairs_matches=True,
        )

    def check_texts(self, file: DataFile, examples: list[Text]) -> None:
        """A model reads each text alone, so files may differ in kind."""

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
        prompts = [
            self._prompts[min(place, 1)] if len(example.texts) > 1 else self.modules.default_prompt
            for example in examples
            for place in range(len(example.texts))
        ]
        texts = (text for example in examples for text in example.texts)
        framed = self.framed(file, [(prompt + text,) for prompt, text in zip(prompts, texts, strict=True)])
        skipped = {prompt: self.modules.unpooled_tokens(prompt, self.tokenizer) for prompt in set(prompts)}
        numbers: dict[Any, int] = {}  # In the labels, so that the data's digest covers them.
        inputs, groups = zip(framed, prompts, strict=True), []
        for example in examples:
            number, rows = numbers.setdefault(example.label, len(numbers)), []
            for _, (row, prompt) in zip(example.texts, inputs, strict=False):
                labels = np.full(len(row.inputs.input_ids), number, np.float32)
                labels[: min(skipped[prompt], len(labels) - 1)] = np.nan
                rows.append(row._replace(labels=labels))
            groups.append(rows)
        return groups

    def logits(self, features: Features, is_training: bool) -> tf.Tensor:
        """The vectors [B, W], of length 1."""
        pooled = features["label_weights"]
        pooled += tf.cast(tf.reduce_sum(pooled, 1, True) == 0, tf.float32)  # A filler must not give NaN.
        hidden = network_for(self.config).encode(features, is_training).layers[-1]
        return tf.math.l2_normalize(self.modules.head(hidden, pooled), -1)

    def outputs(self, features: Features) -> Features:
        return {"logits": self.logits(features, is_training=False)}

    def feed(self, examples: list[Text], groups: list[list[Row]]) -> Feed:
        is_taught = [len(each.texts) == 1 and each.label is None for each in examples]
        keys = [[row.inputs.input_ids.tobytes() for row in group] for group in groups]
        # Examples of one kind share their label, or else their query.
        kinds = [
            own[0] if each.label is None else each.label for each, own in zip(examples, keys, strict=True)
        ]
        members, matches = collections.defaultdict(list), collections.defaultdict(set)
        for index, (kind, own) in enumerate(zip(kinds, keys, strict=True)):
            if not is_taught[index]:
                members[kind].append(index)
                matches[kind].update(own[:2])
        roles = _ROLES[: max(2, *map(len, groups)) if members else 1]
        rows = [row for group in groups for row in group]
        batching, blank = self.batching(0, rows), Row(self.tokenizer.frame([[]]))
        plain = dataclasses.replace(batching, target_width=0)

        def texts_of(index: int, rng: np.random.Generator) -> list[Row]:
            if len(group := groups[index]) > 1 or is_taught[index]:
                return group
            # A label's only text is its own match, and dropout makes the two differ.
            alike = members[kinds[index]]
            other = alike[rng.integers(max(len(alike) - 1, 1))]
            return [*group, *groups[alike[-1] if other == index else other]]

        def batch(indices: np.ndarray, size: int, rng: np.random.Generator) -> dict[str, np.ndarray]:
            chosen = [texts_of(index, rng) for index in indices] + [[]] * (size - len(indices))
            columns = [[own[at] if at < len(own) else blank for own in chosen] for at in range(len(roles))]
            features = {
                f"{role}_{name}": value
                for role, column in zip(roles, columns, strict=True)
                for name, value in plain.features(column).items()
                if name != "labels"
            }
            if batching.target_width:
                zeros = np.zeros(batching.target_width, np.float32)
                targets = np.stack([zeros if row.targets is None else row.targets[0] for row in columns[0]])
                features |= {"targets": targets, "target_weights": np.array(targets.any(1), np.float32)}
            if members:
                candidates = [row for column in columns[1:] for row in column]
                others = [None if row is blank else row.inputs.input_ids.tobytes() for row in candidates]
                competes = np.zeros((size, len(candidates)), np.float32)  # [B, C]
                for at, index in enumerate(indices):
                    if not is_taught[index]:
                        own = matches[kinds[index]]
                        competes[at] = [key is not None and key not in own for key in others]
                        competes[at, at] = 1
                features["competes"] = competes
            return features

        # Pairs are not sorted by length, since negatives of one length give a worse model. The teacher's
        # texts are, and so get batches of their own.
        return Feed(np.array(is_taught) * [len(group[0].inputs.input_ids) for group in groups], batch)

    def _in_two_parts(self, features: Features) -> tf.Tensor:
        """Training's `logits`. The longest quarter goes apart, so that the rest has little padding."""
        lengths = tf.reduce_sum(features["input_mask"], 1)
        order, count = tf.argsort(lengths, stable=True), tf.size(lengths)
        parts = []
        for rows in (order[: tf.maximum(3 * count // 4, 1)], order[3 * count // 4 :]):
            longest = tf.reduce_max(tf.gather(lengths, rows))
            parts.append(self.logits({n: tf.gather(x, rows)[:, :longest] for n, x in features.items()}, True))
        return tf.gather(tf.concat(parts, 0), tf.math.invert_permutation(order))

    def loss(self, features: Features, params: Mapping[str, Any]) -> tuple[tf.Tensor, dict[str, Metric]]:
        def of(role: str) -> Features:
            return {n.removeprefix(f"{role}_"): x for n, x in features.items() if n.startswith(f"{role}_")}

        plain = functools.partial(self.logits, is_training=True)
        of_passages = plain if self.has_fixed_shapes else self._in_two_parts
        vectors = {"query": plain(of("query"))} | {r: of_passages(of(r)) for r in _ROLES[1:] if of(r)}
        loss, metrics = 0.0, {}
        if "targets" in features:
            distances = 1 - tf.reduce_sum(vectors["query"] * features["targets"], 1)
            total = params["weight_totals"].get("target_weights")
            loss += heads.weighted_mean(distances, features["target_weights"], total)
        if "competes" in features:
            whole = params["whole_batch"](vectors | {"competes": features["competes"]})
            candidates = tf.concat([whole[role] for role in _ROLES[1:] if role in whole], 0)  # [C, W]
            cosines = tf.matmul(whole["query"], candidates, transpose_b=True)
            logits, own = (
                tf.where(whole["competes"] > 0, _SCALE * cosines, -1e4),
                tf.range(tf.shape(cosines)[0]),
            )
            weights = tf.reduce_max(whole["competes"], 1)
            loss += heads.weighted_mean(tf.nn.sparse_softmax_cross_entropy_with_logits(own, logits), weights)
            metrics["accuracy"] = accuracy(own, tf.argmax(logits, -1), weights)
        return loss, metrics

    def lesson(self, rows: list[Row], logits: list[np.ndarray]) -> np.ndarray:
        return np.stack(logits)

    def taught(self, groups: list[list[Row]], lessons: np.ndarray) -> list[list[Row]]:
        """The teacher's vectors are turned onto their main axes, and cut or padded to the student's width."""
        width = self.lesson_width
        axes = np.linalg.eigh((lessons.T @ lessons).astype(float))[1][:, ::-1][:, :width]
        axes *= np.sign(axes[np.abs(axes).argmax(0), range(axes.shape[1])])  # Libraries differ in the signs.
        targets = lessons @ np.pad(axes, [(0, 0), (0, width - axes.shape[1])]).astype(np.float32)
        targets /= np.maximum(np.linalg.norm(targets, axis=1, keepdims=True), 1e-12)
        return [[row._replace(targets=own[None])] for (row,), own in zip(groups, targets, strict=True)]

    def targets(self, label: Any) -> Sequence[Any]:
        return ()

    def stratum(self, example: Text) -> Any:
        return example.label

    def decode(self, example: Text, rows: list[Row], logits: list[np.ndarray]) -> Prediction:
        return {"vectors": logits}

    def score(self, examples: list[Text], predictions: list[Prediction]) -> Evaluation:
        """Each distinct query searches all the file's passages. A labelled text searches the other texts."""
        places: dict[str, int] = {}
        passages: list[np.ndarray] = []
        queries: dict[str, tuple[np.ndarray, set[int]]] = {}
        relevant = collections.defaultdict[Any, set[int]](set)
        for example, prediction in zip(examples, predictions, strict=True):
            first = min(len(example.texts) - 1, 1)
            for text, vector in list(zip(example.texts, prediction["vectors"], strict=True))[first:]:
                if places.setdefault(text, len(places)) == len(passages):
                    passages.append(vector)
            kind = example.texts[0] if first else example.label
            queries.setdefault(example.texts[0], (prediction["vectors"][0], relevant[kind]))
            relevant[kind].add(places[example.texts[first]])
        if not first and not (queries := {text: x for text, x in queries.items() if len(x[1]) > 1}):
            raise NothingToScore("No two of the texts to score have the same label. Give some that do.")
        vectors, wanted = zip(*queries.values(), strict=True)
        own = None if first else [places[text] for text in queries]
        return score_retrieval(np.stack(vectors), np.stack(passages), wanted, own)
