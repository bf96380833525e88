"""`bertsmith vocab`: a new vocabulary, in a folder with the config and the casing that go with it."""

import dataclasses
import os
from typing import Literal

from bertsmith import files
from bertsmith.corpus.vocabulary_learning import Learned, LearningOptions, learn_vocabulary
from bertsmith.corpus.word_counts import counted_words
from bertsmith.data import corpus_files
from bertsmith.errors import BertsmithError
from bertsmith.files import outputs
from bertsmith.formats import sources
from bertsmith.formats.assets import CONFIG_FILE
from bertsmith.formats.tokenizer_files import SETTINGS_FILE, VOCAB_FILE
from bertsmith.model import ARCHITECTURES
from bertsmith.model.architecture import Architecture, ModelSize
from bertsmith.options import REQUIRED, PathName, option
from bertsmith.progress import Progress, no_progress
from bertsmith.text.casing import Casing, CasingOptions, guess_casing
from bertsmith.text.vocabulary import Vocabulary

FILES = (VOCAB_FILE, CONFIG_FILE, SETTINGS_FILE)


@dataclasses.dataclass(frozen=True, kw_only=True)
class VocabOptions(CasingOptions, LearningOptions):
    """Learn a WordPiece vocabulary from a corpus.

    bertsmith vocab --input_file=corpus.txt --output_dir=vocab --vocab_size=8000 --model_size=tiny
    """

    output_dir: PathName = option(REQUIRED, f"The folder for {', '.join(FILES)}.")
    architecture: Literal["bert", "modernbert"] | None = option(
        None, "The kind of model in bert_config.json. By default that of the model being extended, or bert."
    )
    model_size: ModelSize | None = option(
        None,
        "The size of the model in bert_config.json. By default that of the model being extended, or base.",
    )
    extend: PathName | None = option(
        None, "A vocab.txt, a model's folder or a hub name to add tokens to. Its ids stay as they are."
    )


@dataclasses.dataclass(frozen=True)
class VocabSummary(Learned):
    config: Architecture


def make_vocab(options: VocabOptions, *, progress: Progress = no_progress) -> VocabSummary:
    """Learns a vocabulary and writes its folder, as `bertsmith vocab` does."""
    base, base_casing, config = _find_base(options.extend) if options.extend else (None, None, None)
    casing = options.choose_casing(base_casing, base, options.extend or "")
    # Where nobody has said whether to strip accents, they are counted, and the corpus decides.
    may_strip = casing.do_lower_case and options.strip_accents is None and not base
    if may_strip:
        casing = Casing(do_lower_case=True, strip_accents=False)
    if base and options.vocab_size <= len(base):
        raise BertsmithError(
            f"--vocab_size is {options.vocab_size}, but the vocabulary to extend already has "
            f"{len(base)} tokens. Give the new total, such as --vocab_size={len(base) + 2000}."
        )
    paths = [os.path.join(options.output_dir, name) for name in FILES]
    outputs.check_folder("--output_dir", options.output_dir)
    outputs.check_files(
        [("--output_dir", path) for path in paths],
        inputs=[*corpus_files.find_files(options.input_file), *options.input_paths()],
    )
    outputs.check_own(
        "--output_dir", options.output_dir, FILES, outputs.receipts(options.output_dir, SETTINGS_FILE)
    )
    files.make_dirs(options.output_dir)

    vocab_file, config_file, casing_file = paths
    with counted_words(options, casing, vocab_file, progress) as counts:
        learned = learn_vocabulary(options, counts, casing, base, progress, may_strip=may_strip)
    if options.model_size or options.architecture or config is None:
        inherited = config.MODEL_TYPE if config else "bert"
        kind = ARCHITECTURES[options.architecture or inherited]
        config = kind.of_size(options.model_size or "base", vocab_size=0)
    config.vocab_size = len(learned.vocabulary)
    learned.vocabulary.save(vocab_file)
    files.write_text(config_file, config.to_json_string())
    files.write_json(casing_file, dataclasses.asdict(learned.casing))
    outputs.sign(options.output_dir, FILES, into=SETTINGS_FILE)
    return VocabSummary(**vars(learned), config=config)


def _find_base(name: str) -> tuple[Vocabulary, Casing, Architecture | None]:
    """Returns the vocabulary to extend, with its casing and, if it lies with one, its model's config."""
    vocabulary, casing = sources.find_vocabulary(name)
    if vocabulary.own_casing:
        raise BertsmithError(
            f"--extend adds WordPiece tokens, and {name} has another tokenizer. Learn a new vocabulary, and "
            "give `bertsmith pretrain` --transfer_vocabulary."
        )
    return vocabulary, casing or guess_casing(vocabulary), sources.find_config(name)
