"""Recognises the tokenizers that bertsmith lacks, and says what can be done about each.

A `vocab.txt`, or a `vocab.json` with its `merges.txt`, means different things under different classes. So
they are accepted only under the classes that are known to read them as bertsmith does.
"""

import os
import re
from collections.abc import Sequence

from bertsmith import files
from bertsmith.errors import BertsmithError

FASTBPE_FILE = "bpe.codes"
SENTENCEPIECE_FILES = ("sentencepiece.bpe.model", "sentencepiece.model", "spiece.model", "tokenizer.model")

_SENTENCEPIECE_SUFFIXES = (".model", ".spm")
# The classes are named without their ending, which is Tokenizer or TokenizerFast.
_GENERIC = {"", "PreTrained", "Auto", "TokenizersBackend"}
_WORDPIECE = {
    *("Bert", "ConvBert", "DistilBert", "DPRContextEncoder", "DPRQuestionEncoder", "DPRReader", "Electra"),
    *("Ernie", "LayoutLM", "Lxmert", "MobileBert", "MPNet", "Realm", "RetriBert", "SqueezeBert"),
}
_BYTE_LEVEL_BPE = {"Bart", "Deberta", "GPT2", "Longformer", "Roberta"}
# These split a text with a library of their own, which no tokenizer.json describes.
_WORD_SPLITTERS = {"BertJapanese": "MeCab", "RoFormer": "Jieba"}
_FASTBPE = {"Bertweet", "Phobert"}

_WHAT_WORKS = "Choose a model with BERT's WordPiece, RoBERTa's byte-level BPE or a tokenizer.json."
_SAVE_AGAIN = (
    "With transformers installed, run `AutoTokenizer.from_pretrained(folder).save_pretrained(folder)` on a "
    "local copy of the model"
)


def check_word_splitter(tokenizer_class: str, name: str) -> None:
    """Refuses a tokenizer that needs another library to find its words."""
    library = _WORD_SPLITTERS.get(_family(tokenizer_class))
    if library:
        raise BertsmithError(
            f"{name} finds its words with {library}, which bertsmith lacks. Choose another model."
        )


def check_wordpiece(folder: str, tokenizer_class: str, name: str) -> None:
    """Refuses a folder without a `tokenizer.json` whose `vocab.txt` is not known to be BERT's."""
    if _family(tokenizer_class) in _FASTBPE or files.exists(os.path.join(folder, FASTBPE_FILE)):
        raise _fastbpe_refusal(name)
    if _family(tokenizer_class) not in _GENERIC | _WORDPIECE:
        refuse_sentencepiece(find_sentencepiece(folder), name)
        refusal = other_kind_refusal(name, f"its class is {tokenizer_class}")
        raise BertsmithError(f"{refusal} If that class is a mistake, set tokenizer_class to BertTokenizer.")


def check_byte_level_bpe(tokens: Sequence[str], tokenizer_class: str, name: str) -> None:
    """Refuses a `vocab.json` that is not known to be RoBERTa's."""
    if _family(tokenizer_class) not in _GENERIC | _BYTE_LEVEL_BPE:
        raise other_kind_refusal(name, f"its class is {tokenizer_class}")
    if sum(token.endswith("</w>") for token in tokens) > 1:
        raise other_kind_refusal(name, "its BPE marks the ends of words with </w>")


def check_counts(lines: Sequence[str], name: str) -> None:
    """Refuses a dictionary of fastBPE or fairseq, in which a count follows each token."""
    lines_with_counts = [line for line in lines if re.fullmatch(r"\S+ \d+", line)]
    if len(lines_with_counts) > len(lines) / 2:
        raise _fastbpe_refusal(name)


def check_file(path: str) -> None:
    """Refuses a file that was given as a vocabulary, and that belongs to one of these tokenizers."""
    if path.endswith(_SENTENCEPIECE_SUFFIXES):
        refuse_sentencepiece(os.path.basename(path), os.path.dirname(path) or ".")
    if os.path.basename(path) == FASTBPE_FILE:
        raise _fastbpe_refusal(path)


def find_sentencepiece(folder: str) -> str | None:
    """Returns the name of the folder's SentencePiece file, if it has one."""
    entries = files.list_dir(folder or ".")
    return min((entry for entry in entries if entry.endswith(_SENTENCEPIECE_SUFFIXES)), default=None)


def refuse_sentencepiece(file_name: str | None, name: str) -> None:
    """Refuses a model for its SentencePiece file, if `find_sentencepiece` found one."""
    if file_name:
        raise BertsmithError(
            f"The tokenizer of {name} is the SentencePiece file {file_name}, which bertsmith cannot read. "
            f"Save it again as a tokenizer.json. {_SAVE_AGAIN}, and give that folder. "
            "This also needs the packages sentencepiece and protobuf."
        )


def other_kind_refusal(name: str, reason: str) -> BertsmithError:
    return BertsmithError(
        f"bertsmith lacks the kind of tokenizer that {name} has: {reason}. {_SAVE_AGAIN}. If that writes a "
        f"tokenizer.json, give that folder. If not, the model cannot be used. {_WHAT_WORKS}"
    )


def _fastbpe_refusal(name: str) -> BertsmithError:
    return BertsmithError(
        f"bertsmith lacks the kind of tokenizer that {name} has: a dictionary of tokens and counts, as "
        f"fastBPE and fairseq write it for PhoBERT and BERTweet. {_WHAT_WORKS}"
    )


def _family(tokenizer_class: str) -> str:
    return tokenizer_class.removesuffix("Fast").removesuffix("Tokenizer")
