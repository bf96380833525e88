"""For tests/peers/test_finetuning.py, in the peer: jobs from a JSON file, and answers as JSON."""

import json
import runpy
import sys
from pathlib import Path

import pytrec_eval
import torch
import transformers
from scipy import stats
from seqeval import metrics as seqeval
from sklearn import metrics as sklearn

BENCHMARK = runpy.run_path(str(Path(__file__).parents[2] / "benchmarks/finetune_transformers.py"))


def score_tags(actual, predicted):
    scores = (seqeval.precision_score, seqeval.recall_score, seqeval.f1_score)
    return [float(score(actual, predicted)) for score in scores]


def score_labels(actual, predicted):
    macro_f1 = sklearn.f1_score(actual, predicted, average="macro")
    return [sklearn.accuracy_score(actual, predicted), macro_f1, sklearn.matthews_corrcoef(actual, predicted)]


def score_numbers(actual, predicted):
    correlations = [stats.pearsonr(actual, predicted)[0], stats.spearmanr(actual, predicted)[0]]
    return [*correlations, sklearn.mean_squared_error(actual, predicted)]


def score_indicators(actual, predicted):
    return [sklearn.f1_score(actual, predicted, average=kind, zero_division=0) for kind in ("micro", "macro")]


def score_search(scores, relevant):
    names = ["ndcg_cut_10", "recip_rank", "recall_1", "recall_10", "recall_100"]
    wanted = {
        str(query): {f"{int(at):05}": grade for at, grade in own.items()}
        for query, own in enumerate(relevant)
    }
    run = {str(query): {f"{at:05}": float(x) for at, x in enumerate(own)} for query, own in enumerate(scores)}
    found = pytrec_eval.RelevanceEvaluator(wanted, {"ndcg_cut.10", "recip_rank", "recall.1,10,100"}).evaluate(
        run
    )
    return [sum(each[name] for each in found.values()) / len(found) for name in names]


def encode(folder, texts):
    import sentence_transformers

    return sentence_transformers.SentenceTransformer(folder, device="cpu").encode(texts).tolist()


def margin(one, other):
    low, high = stats.ttest_ind(one, other, equal_var=False).confidence_interval()
    return (high - low) / 2


@torch.no_grad()
def rank(name, pairs):
    encoded = transformers.AutoTokenizer.from_pretrained(name)(pairs, padding=True, return_tensors="pt")
    return transformers.BertForSequenceClassification.from_pretrained(name)(**encoded).logits[:, 0].tolist()


@torch.no_grad()
def likelihoods(name, lines):
    tokenizer = transformers.AutoTokenizer.from_pretrained(name)
    model, sums = transformers.BertForMaskedLM.from_pretrained(name), []
    for ids in tokenizer(lines).input_ids:
        sums.append(0)
        for place in range(1, len(ids) - 1):
            masked = torch.tensor([[*ids[:place], tokenizer.mask_token_id, *ids[place + 1 :]]])
            sums[-1] += float(model(masked).logits[0, place].log_softmax(-1)[ids[place]])
    return sums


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
