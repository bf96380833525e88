"""`bertsmith vocab`. The config and the model to extend lie above `text`, so they meet it here."""

import dataclasses
import logging
import os

from bertsmith import files
from bertsmith.cli import terminal
from bertsmith.errors import BertsmithError
from bertsmith.formats import assets, sources
from bertsmith.model.config import BertConfig, ModelSize
from bertsmith.options import REQUIRED, option
from bertsmith.text import corpus
from bertsmith.text.vocabulary import Casing, Vocabulary
from bertsmith.text.vocabulary_learning import LearningOptions, learn_vocabulary

logger = logging.getLogger(__name__)

_CASING_FILE = "tokenizer_config.json"


@dataclasses.dataclass(frozen=True, kw_only=True)
class VocabOptions(LearningOptions):
    output_dir: str = option(REQUIRED, f"The folder for vocab.txt, bert_config.json and {_CASING_FILE}.")
    model_size: ModelSize | None = option(
        None, "The architecture in bert_config.json. By default that of the model being extended, or base."
    )
    do_lower_case: bool | None = option(
        None, "Lower-case the text. By default as the vocabulary being extended does, or true."
    )
    strip_accents: bool | None = option(None, "Remove accents. By default, when lower-casing.")
    extend: str | None = option(
        None, "A vocab.txt, a model's folder or a hub name, whose ids stay as they are, for a warm start."
    )


OPTIONS = VocabOptions


def run(options: VocabOptions) -> None:
    folder = os.path.expanduser(options.output_dir)
    base, base_casing, config = _find_base(options.extend) if options.extend else (None, None, None)
    casing = _choose_casing(options, base_casing)
    _check_output_dir(folder, options)
    with terminal.progress() as progress:
        learned = learn_vocabulary(options, casing, base=base, progress=progress)

    vocabulary = learned.vocabulary
    if options.model_size or config is None:
        config = BertConfig.of_size(options.model_size or "base", vocab_size=len(vocabulary))
    config.vocab_size = len(vocabulary)
    vocabulary.save(os.path.join(folder, assets.VOCAB_FILE))
    files.write_text(os.path.join(folder, assets.CONFIG_FILE), config.to_json_string())
    files.write_json(os.path.join(folder, _CASING_FILE), dataclasses.asdict(casing))

    fit, before = learned.fit, learned.fit_of_base
    facts = {
        "tokens": f"{len(vocabulary):,}",
        "words in the corpus": f"{fit.words:,}",
        "pieces a word": f"{fit.pieces_a_word:.3f}"
        + (f", from {before.pieces_a_word:.3f}" if before else ""),
        "[UNK] rate": f"{fit.unknown_rate:.3%}" + (f", from {before.unknown_rate:.3%}" if before else ""),
        "casing": ("lower-cased" if casing.do_lower_case else "cased")
        + (", accents stripped" if casing.strip_accents else ", accents kept"),
        "model": f"{config.num_hidden_layers} layers of width {config.hidden_size}",
        "written to": f"{folder}: {assets.VOCAB_FILE}, {assets.CONFIG_FILE}, {_CASING_FILE}",
    }
    if base:
        facts["tokens"] += f", of which {len(vocabulary) - len(base):,} are new"
    terminal.print_facts(facts)


def _find_base(name: str) -> tuple[Vocabulary, Casing, BertConfig | None]:
    """The vocabulary to extend, with its casing and, if it lies with one, its model's config."""
    vocabulary, casing = sources.find_vocabulary(name := os.path.expanduser(name))
    folder = (os.path.dirname(name) or ".") if name.endswith(".txt") else name
    try:
        config = sources.open_model(folder).assets.config
    except BertsmithError:  # There are no weights.
        config = assets.Assets.load(folder).config
    return vocabulary, casing or assets.guess_casing(vocabulary), config


def _choose_casing(options: VocabOptions, of_base: Casing | None) -> Casing:
    default = of_base or Casing()
    if options.do_lower_case in (None, default.do_lower_case):
        strip_accents = default.strip_accents if options.strip_accents is None else options.strip_accents
        return Casing(default.do_lower_case, strip_accents)
    if of_base:
        logger.warning(f"{options.extend} seems to be made for --do_lower_case={of_base.do_lower_case}.")
    return Casing(not default.do_lower_case, options.strip_accents)


def _check_output_dir(folder: str, options: VocabOptions) -> None:
    if files.is_dir(folder) and any(
        name.endswith((".index", ".safetensors")) for name in files.list_dir(folder)
    ):
        raise BertsmithError(
            f"--output_dir={folder} holds a model, which a new vocabulary would not fit. Choose another."
        )
    inputs = corpus.find_files(options.input_file)
    if options.extend:
        inputs += [options.extend, os.path.join(options.extend, assets.VOCAB_FILE)]
    corpus.check_outputs({"--output_dir": os.path.join(folder, assets.VOCAB_FILE)}, inputs=inputs)
    files.make_dirs(folder)
