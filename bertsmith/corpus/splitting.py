"""The second stage of `prepare`: paragraphs become sentences, with the hashes that show repeats."""

import dataclasses

from bertsmith.corpus import repeats
from bertsmith.corpus.pieces import SIDES, Job, read_piece
from bertsmith.jobs.tasks import Task, TaskFiles
from bertsmith.text.sentences import split_sentences


def sentences_name(piece: int) -> str:
    return f"sentences-{piece}"


@dataclasses.dataclass(frozen=True)
class SplitTask(Task[Job, int]):
    """Splits one piece, and returns its number of sentences."""

    NAME = "split"
    RESULT_TYPE = int

    paragraphs_name: str
    partitions: int

    def run(self, task_files: TaskFiles) -> int:
        job = self.job
        sentences = 0
        hashes_by_side: list[set[int]] = [set() for _ in SIDES]
        with task_files.create(sentences_name(self.index)) as write:
            for document in read_piece(job.scratch / self.paragraphs_name):
                if not document.is_split:
                    paragraphs = document.texts
                    document.texts = [
                        line for text in paragraphs for line in split_sentences(text, job.language)
                    ]
                    document.is_split = True
                if job.options.looks_for_repeats:
                    document.hash, document.sentence_hashes = repeats.hashes_of(document.texts)
                    hashes_by_side[document.side(job)].update([document.hash], document.sentence_hashes)
                sentences += len(document.texts)
                write(document.encode())
        if job.options.looks_for_repeats:
            repeats.write_hashes(task_files, self.index, hashes_by_side, self.partitions)
        return sentences
