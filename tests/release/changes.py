"""Every way in which a pinned release's flags and names differ from today's. Any other difference is a fault.

A default is written as --help or the signature shows it. For a flag, "" means that --help shows none.
"""

from typing import NamedTuple

RELEASES = ("eafc993", "a874dbb", "40138df")  # Oldest first.
ABSENT, REQUIRED = "absent", "required"
# A whole function, class or member has this as its `name`, and is either PRESENT or ABSENT.
ITSELF, PRESENT = "itself", "present"


class Change(NamedTuple):
    release: str  # The last release that had `old`.
    owner: str  # A command, or a documented name as in interface.json.
    name: str  # A flag, a parameter, or ITSELF.
    old: str
    new: str
    # One line of the changelog's section on the changes since that release must have all of these.
    words: tuple[str, ...] = ()


CREATE_DATA_OPTIONS = "bertsmith.data:CreateDataOptions"
EMBED_STREAM = "bertsmith.downstream.embed:embed_stream"
BERT_CONFIG = "bertsmith.modeling:BertConfig"
MODEL = "bertsmith.formats.loading:Model"

PAIRS = ("mostly one sentence gets no pairs", "`--next_sentence_prediction=true`")
PREDICTIONS = ("The limit on predictions follows the length", "`--max_predictions_per_seq=20`")
LENGTH = ("the length follows the corpus", "`--num_train_steps=100000`")
PRECISION = ("train in bfloat16 where the hardware has it", "`--precision=float32`")
FORMAT = ("Without `--format` or `--export_format`", "is exported as `huggingface`")
POOLING = ("`embed` applies a sentence-transformers model's modules", "`--pooling`")
CUT = ("Texts are cut at the model's length", "`--max_seq_length=128`")
NO_VOCABULARY = ("`create_data` no longer takes `vocabulary=` and `casing=`",)
UNKNOWN = ("of the training tokens are `[UNK]`", "`--max_unknown_share=1`")
PASSES = ("chooses its passes by the corpus's size", "`--dupe_factor=10`")
HOLD_OUT = ("`--hold_out=false`",)

# Users can notice these changes, so the changelog lists them.
ANNOUNCED = [
    Change("a874dbb", "prepare", "text_field", "text", "", ("`prepare` calls its flag `--text_column`",)),
    Change("a874dbb", "create-data", "next_sentence_prediction", "true", "", PAIRS),
    Change("a874dbb", CREATE_DATA_OPTIONS, "next_sentence_prediction", "True", "None", PAIRS),
    Change("a874dbb", "create-data", "max_predictions_per_seq", "20", "", PREDICTIONS),
    Change("a874dbb", CREATE_DATA_OPTIONS, "max_predictions_per_seq", "20", "None", PREDICTIONS),
    Change("a874dbb", "bertsmith.data:create_data", "vocabulary", "None", ABSENT, NO_VOCABULARY),
    Change("a874dbb", "bertsmith.data:create_data", "casing", "None", ABSENT, NO_VOCABULARY),
    Change(
        "a874dbb",
        "bertsmith.data:Summary",
        "truncated_share",
        REQUIRED,
        ABSENT,
        ("truncated_share` is gone",),
    ),
    Change("a874dbb", "pretrain", "do_train", "false", "", ("`--do_train` is implied",)),
    Change("a874dbb", "pretrain", "num_train_steps", "100000", "", LENGTH),
    Change("a874dbb", "pretrain", "recipe", "original", "", ("The recipe is `adapt`", "`--recipe=original`")),
    Change("a874dbb", "pretrain", "precision", "float32", "", PRECISION),
    Change("a874dbb", "finetune", "precision", "float32", "", PRECISION),
    Change("a874dbb", "compare", "precision", "float32", "", PRECISION),
    Change("a874dbb", "pretrain", "export_format", "checkpoint", "", FORMAT),
    Change("a874dbb", "export", "format", "checkpoint", "", FORMAT),
    Change("a874dbb", "bertsmith.formats.export:ExportOptions", "format", "'checkpoint'", "None", FORMAT),
    Change("a874dbb", "embed", "pooling", "mean", "", POOLING),
    Change("a874dbb", EMBED_STREAM, "pooling", "'mean'", "None", POOLING),
    Change("a874dbb", "embed", "max_seq_length", "128", "", CUT),
    Change("a874dbb", EMBED_STREAM, "max_seq_length", "128", "None", CUT),
    Change("40138df", "prepare", "text_field", "", ABSENT, ("`--text_field`", "`--text_column`")),
    # --help still shows 128, which is now an upper bound.
    Change("40138df", "create-data", "max_seq_length", "128", "128", ("`--max_seq_length`", "positions")),
    Change("40138df", "finetune", "max_unknown_share", ABSENT, "0.1", UNKNOWN),
    Change("40138df", "compare", "max_unknown_share", ABSENT, "0.1", UNKNOWN),
    Change("40138df", "create-data", "dupe_factor", "10", "", PASSES),
    Change("40138df", CREATE_DATA_OPTIONS, "dupe_factor", "10", "None", PASSES),
    Change("40138df", "create-data", "hold_out", ABSENT, "true", HOLD_OUT),
]

# No user can notice these changes, so the changelog leaves them out.
UNANNOUNCED = [
    # --help began to show a default that every recipe already had.
    Change("a874dbb", "pretrain", "schedule", "", "linear"),
    Change("a874dbb", "pretrain", "weight_decay_rate", "", "0.01"),
    Change("a874dbb", "pretrain", "beta_1", "", "0.9"),
]

# These parameters were in a release's signatures, but never in its docs. So they were not promised.
UNDOCUMENTED_PARAMETERS = {
    MODEL: ("sentence_modules", "read_sentence_modules", "search"),
    "bertsmith.estimator:Estimator": ("assets",),
    "bertsmith.estimator:Estimator.train": ("scorer", "origin"),
}
# pin.py took these members for documented ones, by a prefix such as `to_` or because the docs use the same
# word for something else.
UNDOCUMENTED_MEMBERS = {
    f"{BERT_CONFIG}.NAME",
    f"{BERT_CONFIG}.encode",
    f"{BERT_CONFIG}.masked_lm_logits",
    f"{BERT_CONFIG}.from_transformers",
    f"{BERT_CONFIG}.to_transformers",
    "bertsmith.tokenization:Vocabulary.to_dict",
    "bertsmith.tokenization:Vocabulary.word_starts",
}


def expected_today(release, owner, name, pinned):
    """Returns what the listed changes have made of a default that `release` had."""
    value = pinned
    for later_release in RELEASES[RELEASES.index(release) :]:
        for change in [*ANNOUNCED, *UNANNOUNCED]:
            if (change.release, change.owner, change.name, change.old) == (later_release, owner, name, value):
                value = change.new
    return value
