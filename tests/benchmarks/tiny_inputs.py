"""Writes tiny stand-ins for the data and the models that the benchmarks are meant for.

The files have the names and the layouts of the real ones. Their text is random.
"""

import json
import lzma
import random
import string
from pathlib import Path

from benchmarks.peers import run_peer

NOUNS = "ferry harbour captain morning island passenger weather crossing lighthouse engine"
VERBS = "leaves reaches carries watches follows repairs"
OTHER_WORDS = "the a of and in slowly quickly northern wooden crowded distant"
WORDS = f"{NOUNS} {VERBS} {OTHER_WORDS}".split()
VOCABULARY = [
    *("[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", ".", "?"),
    *sorted({*WORDS, *string.ascii_lowercase}),
    *(f"##{letter}" for letter in string.ascii_lowercase),
]


class Writer:
    def __init__(self, folder):
        self.folder = folder
        self.random = random.Random(0)

    def words(self):
        return self.random.choices(WORDS, k=self.random.randint(5, 9))

    def sentence(self):
        return " ".join(self.words()).capitalize() + "."

    def document(self, separator):
        return separator.join(self.sentence() for _ in range(10))

    def write(self, name, lines):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        content = "".join(f"{line}\n" for line in lines).encode()
        path.write_bytes(lzma.compress(content) if path.suffix == ".xz" else content)

    def table(self, name, header, row, count=24):
        """`row` has {0} and {1} for sentences, and {2} for a label that is 0 or 1."""
        rows = [row.format(self.sentence(), self.sentence(), index % 2) for index in range(count)]
        self.write(name, [header, *rows] if header else rows)

    def texts(self):
        sizes = {"wikipedia_train": 300, "reviews_train": 10, "wikipedia_heldout": 10}
        for name, documents in sizes.items():
            self.write(f"corpus/{name}.txt", [self.document("\n") + "\n" for _ in range(documents)])
        for name in ("medquad", "novels"):
            self.write(f"raw/{name}.jsonl.xz", [json.dumps({"text": self.document(" ")}) for _ in range(10)])
        article = '<doc id="{0}" url="none" title="Ferry">\nFerry\n\n{1}\n\n</doc>'
        self.write("raw/wiki_00", [article.format(index, self.document(" ")) for index in range(10)])

    def tables(self):
        for part in ("train", "dev"):
            self.table(f"tasks/sst2/{part}.tsv", "sentence\tlabel", "{0}\t{2}")
            self.table(f"tasks/nli/{part}.tsv", "sentence1\tsentence2\tgold_label", "{0}\t{1}\tkind{2}")
            self.table(f"tasks/goemotions/{part}.tsv", None, "{0}\t{2},2\tid")
        for part in ("train", "dev", "test"):
            self.table(f"tasks/stsb/{part}.csv", None, "{0},{1},{2}.5")
        for part in ("few", "test"):
            self.table(f"tasks/banking77/{part}.csv", "text,category", "{0},intent{2}")
        self.table("tasks/banking77/unlabelled.csv", "text", "{0}")
        pair = '{{"query": "{0}", "passage": "{1}"}}'
        # Both sides of `few_labels search` leave their first four batches of 64 pairs untimed.
        self.table("tasks/medquad_pairs/train.jsonl.xz", None, pair, count=8 * 64)
        self.table("tasks/medquad_pairs/test.jsonl.xz", None, pair)
        self.table("tasks/blimp/sample.jsonl", None, '{{"sentence_good": "{0}", "sentence_bad": "{1}"}}')

    def tagged_words(self):
        names = [f"ncbi_disease/{part}.tsv" for part in ("train", "devel", "test")]
        names += [f"wnut17/{part}.conll" for part in ("train", "dev")]
        for name in names:
            lines = []
            for _ in range(24):
                first, *others = self.words()
                lines += [f"{first}\tB-THING", *(f"{word}\tO" for word in others), ""]
            self.write(f"tasks/{name}", lines)

    def questions(self):
        articles = []
        for index in range(16):
            context = self.sentence()
            answer = {"text": context.split()[0], "answer_start": 0}
            question = {"id": str(index), "question": self.sentence(), "answers": [answer]}
            articles.append({"paragraphs": [{"context": context, "qas": [question]}]})
        self.write("tasks/qa/xquad.en.json", [json.dumps({"data": articles})])


def write_inputs(folder):
    """Writes `corpus/`, `raw/`, `tasks/` and `vocab.txt`, and the random models `bert/` and `distilbert/`."""
    writer = Writer(folder)
    writer.texts()
    writer.tables()
    writer.tagged_words()
    writer.questions()
    writer.write("vocab.txt", VOCABULARY)
    run_peer("transformers", Path(__file__).with_name("in_transformers.py"), folder)
