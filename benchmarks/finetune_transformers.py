"""transformers' side of benchmarks/finetune.py. It runs in transformers' environment, and uses no bertsmith.

A bare loop with a fused AdamW and batches grouped by length, which does less work than `Trainer`.
"""

import argparse
import csv
import json
import math
import re
import string
from collections import Counter
from pathlib import Path

import torch
import transformers

IGNORED = -100


def read_table(tokenizer, path):
    """TSV with a header, and the labels in its last column."""
    with open(path, newline="", encoding="utf-8") as file:
        *texts, labels = zip(*list(csv.reader(file, delimiter="\t"))[1:], strict=True)
    return split_rows(tokenizer(*map(list, texts), truncation=True, max_length=128)), labels


def classify(tokenizer, *paths):
    (rows, labels), (eval_rows, actual) = (read_table(tokenizer, path) for path in paths)
    names = sorted(set(labels))
    for row, label in zip(rows, labels, strict=True):
        row["labels"] = names.index(label)

    def score(outputs):
        right = [names[logits.argmax()] == label for (logits,), label in zip(outputs, actual, strict=True)]
        return {"eval_accuracy": sum(right) / len(right)}

    return transformers.BertForSequenceClassification, len(names), rows, eval_rows, score


def regress(tokenizer, *paths):
    from scipy.stats import pearsonr

    (rows, labels), (eval_rows, actual) = (read_table(tokenizer, path) for path in paths)
    for row, label in zip(rows, labels, strict=True):
        row["labels"] = float(label)

    def score(outputs):
        return {
            "eval_pearson": pearsonr([float(logits) for (logits,) in outputs], list(map(float, actual)))[0]
        }

    return transformers.BertForSequenceClassification, 1, rows, eval_rows, score


def multilabel(tokenizer, *paths):
    from sklearn.metrics import f1_score
    from sklearn.preprocessing import MultiLabelBinarizer

    (rows, labels), (eval_rows, actual) = (read_table(tokenizer, path) for path in paths)
    labels, actual = ([re.findall(r"[^,\s]+", cell) for cell in cells] for cells in (labels, actual))
    binarizer = MultiLabelBinarizer().fit(labels)
    for row, flags in zip(rows, binarizer.transform(labels), strict=True):
        row["labels"] = list(map(float, flags))

    def score(outputs):
        found = [(logits > 0).tolist() for (logits,) in outputs]
        return {
            f"eval_{kind}_f1": f1_score(binarizer.transform(actual), found, average=kind, zero_division=0)
            for kind in ("micro", "macro")
        }

    return transformers.BertForSequenceClassification, len(binarizer.classes_), rows, eval_rows, score


def tag(tokenizer, train_file, eval_file):
    from seqeval.metrics import f1_score

    def read(path):
        blocks = re.split(r"\n\s*\n", Path(path).read_text(encoding="utf-8").strip())
        words, tags = zip(
            *(zip(*(x.split("\t") for x in b.split("\n")), strict=True) for b in blocks), strict=True
        )
        encoded = tokenizer(list(map(list, words)), is_split_into_words=True, truncation=True, max_length=128)
        # For each sentence, the place of each word's first piece.
        firsts = [
            {
                word: place
                for place, word in reversed(list(enumerate(encoded.word_ids(i))))
                if word is not None
            }
            for i in range(len(words))
        ]
        return split_rows(encoded), tags, firsts

    (rows, tags, firsts), (eval_rows, actual, eval_firsts) = read(train_file), read(eval_file)
    names = sorted({tag for sentence in tags for tag in sentence})
    for row, sentence, places in zip(rows, tags, firsts, strict=True):
        row["labels"] = [IGNORED] * len(row["input_ids"])
        for word, place in places.items():
            row["labels"][place] = names.index(sentence[word])

    def score(outputs):
        predicted = []
        for (logits,), sentence, places in zip(outputs, actual, eval_firsts, strict=True):
            best = logits.argmax(-1).tolist()
            predicted.append([names[best[places[i]]] if i in places else "O" for i in range(len(sentence))])
        return {"eval_f1": f1_score(list(map(list, actual)), predicted)}

    return transformers.BertForTokenClassification, len(names), rows, eval_rows, score


def qa(tokenizer, train_file, eval_file):
    def read(path):
        articles = json.loads(Path(path).read_text(encoding="utf-8"))["data"]
        asked = [{**q, "context": p["context"]} for a in articles for p in a["paragraphs"] for q in p["qas"]]
        encoded = tokenizer(
            [q["question"] for q in asked],
            [q["context"] for q in asked],
            truncation="only_second",
            max_length=384,
            stride=240,  # The overlap. With a question of 13 tokens, windows then begin 128 apart.
            return_overflowing_tokens=True,
        )
        return asked, encoded.pop("overflow_to_sample_mapping"), encoded

    asked, owners, encoded = read(train_file)
    rows = split_rows(encoded)
    for index, (row, owner) in enumerate(zip(rows, owners, strict=True)):
        answer = asked[owner]["answers"][0]
        ends = answer["answer_start"], answer["answer_start"] + len(answer["text"]) - 1
        places = [encoded.char_to_token(index, end, 1) for end in ends]
        row["start_positions"], row["end_positions"] = (0, 0) if None in places else places
    eval_asked, eval_owners, eval_encoded = read(eval_file)

    def score(outputs):
        best = {}
        for index, ((starts, ends), owner) in enumerate(zip(outputs, eval_owners, strict=True)):
            window = eval_encoded.encodings[index]
            inside = [place for place, part in enumerate(window.sequence_ids) if part == 1]
            sums = starts[inside][:, None] + ends[inside]
            sums[torch.ones_like(sums).triu().tril(29) == 0] = -math.inf
            first, last = (inside[i] for i in divmod(int(sums.argmax()), len(inside)))
            text = eval_asked[owner]["context"][window.offsets[first][0] : window.offsets[last][1]]
            best[owner] = max(best.get(owner, (-math.inf,)), (float(sums.max()), text))
        return {
            name: sum(
                max(measure(a["text"], best[i][1]) for a in q["answers"]) for i, q in enumerate(eval_asked)
            )
            / len(eval_asked)
            for name, measure in (("eval_exact_match", squad_exact), ("eval_f1", squad_f1))
        }

    return transformers.BertForQuestionAnswering, 2, rows, split_rows(eval_encoded), score


def squad_words(text):
    bare = text.lower().translate(str.maketrans("", "", string.punctuation))
    return re.sub(r"\b(a|an|the)\b", " ", bare).split()


def squad_exact(reference, answer):
    return squad_words(reference) == squad_words(answer)


def squad_f1(reference, answer):
    wanted, given = Counter(squad_words(reference)), Counter(squad_words(answer))
    return 2 * (wanted & given).total() / max(wanted.total() + given.total(), 1)


def split_rows(encoded):
    return [dict(zip(encoded, values, strict=True)) for values in zip(*encoded.values(), strict=True)]


def collate(rows):
    def column(name):
        values = [torch.tensor(row[name]) for row in rows]
        if not values[0].dim():
            return torch.stack(values)
        return torch.nn.utils.rnn.pad_sequence(values, True, IGNORED if name == "labels" else 0)

    return {name: column(name) for name in rows[0]}


def by_length(rows, indices):
    return sorted(indices, key=lambda index: len(rows[index]["input_ids"]))


def train(model, rows, flags):
    size = flags.train_batch_size
    steps = flags.num_train_epochs * math.ceil(len(rows) / size)
    groups = [
        {"params": [p for p in model.parameters() if p.dim() > 1], "weight_decay": 0.01},
        {"params": [p for p in model.parameters() if p.dim() == 1], "weight_decay": 0.0},
    ]
    optimizer = torch.optim.AdamW(groups, flags.learning_rate, eps=1e-6, fused=True)
    # bertsmith's schedule, which is the original's.
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: step / (steps // 10) if step < steps // 10 else 1 - step / steps
    )
    model.train()
    for _ in range(flags.num_train_epochs):
        pools = torch.randperm(len(rows)).split(50 * size)
        batches = torch.tensor([i for pool in pools for i in by_length(rows, pool.tolist())]).split(size)
        for index in torch.randperm(len(batches)):
            model(**collate([rows[i] for i in batches[index]])).loss.backward()
            torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()


@torch.inference_mode()
def predict(model, rows):
    model.eval()
    order, outputs = by_length(rows, range(len(rows))), {}
    for start in range(0, len(order), 32):
        batch = order[start : start + 32]
        columns = model(**collate([rows[index] for index in batch])).to_tuple()
        outputs |= zip(batch, zip(*columns, strict=True), strict=True)
    return [outputs[index] for index in range(len(rows))]


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("task", "init_checkpoint", "train_file", "eval_file", "output_dir"):
        parser.add_argument(f"--{name}", required=True)
    for name in ("num_train_epochs", "train_batch_size", "random_seed"):
        parser.add_argument(f"--{name}", type=int, required=True)
    parser.add_argument("--learning_rate", type=float, required=True)
    flags = parser.parse_args(arguments)

    torch.manual_seed(flags.random_seed)
    tokenizer = transformers.AutoTokenizer.from_pretrained(flags.init_checkpoint)
    prepare = {each.__name__: each for each in (classify, regress, multilabel, tag, qa)}[flags.task]
    model_class, labels, rows, eval_rows, score = prepare(tokenizer, flags.train_file, flags.eval_file)
    model, loaded = model_class.from_pretrained(
        flags.init_checkpoint, num_labels=labels, output_loading_info=True
    )
    if flags.task == "multilabel" and "classifier.bias" in loaded["missing_keys"]:  # As bertsmith starts it.
        model.classifier.bias.data = torch.tensor([row["labels"] for row in rows]).mean(0).logit(1e-4)
    train(model, rows, flags)
    model.save_pretrained(flags.output_dir)
    lines = [f"{name} = {value}\n" for name, value in score(predict(model, eval_rows)).items()]
    Path(flags.output_dir, "eval_results.txt").write_text("".join(lines))


if __name__ == "__main__":
    main()
