"""For tests/peers/test_finetuning.py, in the peer: jobs from a JSON file, and answers as JSON."""

import json
import runpy
import sys
from pathlib import Path

import torch
import transformers
from seqeval import metrics as seqeval
from sklearn import metrics as sklearn

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/finetune_transformers.py"))


def score_tags(actual, predicted):
    scores = (seqeval.precision_score, seqeval.recall_score, seqeval.f1_score)
    return [float(score(actual, predicted)) for score in scores]


def score_labels(actual, predicted):
    macro_f1 = sklearn.f1_score(actual, predicted, average="macro")
    return [sklearn.accuracy_score(actual, predicted), macro_f1, sklearn.matthews_corrcoef(actual, predicted)]


def finetune(*arguments):
    BENCHMARK["main"](arguments)


def classify(folder, pairs):
    pipeline = transformers.pipeline("text-classification", folder, top_k=None, truncation=True)
    results = pipeline([{"text": first, "text_pair": second} for first, second in pairs])
    return [{each["label"]: each["score"] for each in result} for result in results]


def tag(folder, sentences):
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.BertForTokenClassification.from_pretrained(folder)
    encoded = tokenizer(sentences, is_split_into_words=True, padding=True, return_tensors="pt")
    best = model(**encoded).logits.argmax(-1).tolist()
    return [
        [
            model.config.id2label[best[row][encoded.word_to_tokens(row, word).start]]
            for word in range(len(words))
        ]
        for row, words in enumerate(sentences)
    ]


@torch.no_grad()
def answer(folder, question, passage):
    encoded = transformers.AutoTokenizer.from_pretrained(folder)(question, passage, return_tensors="pt")
    outputs = transformers.BertForQuestionAnswering.from_pretrained(folder)(**encoded)
    sums = outputs.start_logits[0][:, None] + outputs.end_logits[0]
    inside = [place for place, part in enumerate(encoded.sequence_ids()) if part == 1]
    first, last = max(((a, b) for a in inside for b in inside if a <= b), key=lambda span: sums[span])
    span = encoded.token_to_chars(first).start, encoded.token_to_chars(last).end
    return [*span, float(sums[first, last] - sums[0, 0])]


jobs = json.loads(Path(sys.argv[1]).read_text())
print(
    json.dumps({name: [globals()[name](*arguments) for arguments in calls] for name, calls in jobs.items()})
)
