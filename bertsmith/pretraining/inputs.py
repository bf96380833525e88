"""Gathers what a pretraining run is made of, and refuses parts that do not fit before any long work."""

import dataclasses
import logging

from bertsmith.errors import BertsmithError
from bertsmith.estimator.spec import Shapes, WarmStart
from bertsmith.formats import sources
from bertsmith.formats.assets import Assets
from bertsmith.formats.warm_start import choose_config, config_for_vocabulary, fit_weights, with_vocabulary
from bertsmith.model.architecture import Architecture, has_next_sentence_head
from bertsmith.pretraining.evaluation import EvalSample
from bertsmith.pretraining.options import PretrainOptions, shares_of
from bertsmith.records.sets import RecordSet, open_records
from bertsmith.runs.run import Run
from bertsmith.text.casing import Casing
from bertsmith.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Inputs:
    records: RecordSet
    held_out: RecordSet | None
    config: Architecture
    assets: Assets
    start: sources.Source | None  # A resumed run does without it, and it may be gone by then.
    warm_start: WarmStart | None

    @property
    def evaluated(self) -> RecordSet:
        return self.held_out or self.records

    def eval_sample(self, max_eval_steps: int | None, batch_size: int) -> EvalSample | None:
        if not self.held_out:
            return None
        return EvalSample.of(self.held_out, max_eval_steps, batch_size, self.config.vocab_size)


def gather_inputs(options: PretrainOptions, run: Run) -> Inputs:
    _check_complete(options, is_resuming := bool(run.step))
    records, held_out = _open_records(options)
    start = (
        sources.open_model(options.init_checkpoint) if options.init_checkpoint and not is_resuming else None
    )
    inherited = start.assets if start else run.assets

    record_sets = [records, held_out or records]
    vocabulary, casing = _choose_vocabulary(options, record_sets, inherited)
    if options.export_dir and not vocabulary:
        raise BertsmithError("These records have no manifest, so --export_dir needs a --vocab_file.")
    transfers = options.transfer_vocabulary and not is_resuming
    if transfers and not (vocabulary and vocabulary is not inherited.vocabulary):
        raise BertsmithError("--transfer_vocabulary needs the records' vocabulary. Give --vocab_file.")
    if transfers and vocabulary and inherited.config:
        resized = config_for_vocabulary(inherited.config, inherited.vocabulary, vocabulary)
        inherited = dataclasses.replace(inherited, config=resized)
    config = choose_config(options.bert_config_file, inherited.config, vocabulary)
    if not config:
        raise BertsmithError("Give --bert_config_file. `bertsmith vocab` writes one for each model size.")
    if not has_next_sentence_head(config):
        records = dataclasses.replace(records, has_next_sentence=False)
        held_out = held_out and dataclasses.replace(held_out, has_next_sentence=False)
    for record_set in (records, held_out or records):
        _check_records(record_set, config, vocabulary)

    def warm_start(shapes: Shapes) -> sources.Weights:
        assert start
        if transfers and vocabulary:
            return fit_weights(with_vocabulary(start, vocabulary, config.vocab_size), shapes)
        return fit_weights(start, shapes, vocabulary=vocabulary)

    if "embeddings" in (options.freeze or "") and inherited.vocabulary not in (None, vocabulary):
        logger.warning("With --freeze=embeddings the new tokens learn nothing. Freeze layers instead.")
    if options.do_train and held_out and not records.has_next_sentence:  # That head learns nothing here.
        held_out = dataclasses.replace(held_out, has_next_sentence=False)
    if start and not options.do_train:
        evaluated = _for_trained_weights(held_out or records, start, config)
        records, held_out = (records, evaluated) if held_out else (evaluated, None)
    prefers_mean = start.prefers_mean if start else sources.BEST_POOLING in inherited.facts
    assets = Assets(config, vocabulary, casing, facts={sources.BEST_POOLING: "mean"} if prefers_mean else {})
    return Inputs(records, held_out, config, assets, start, warm_start if start else None)


def _open_records(options: PretrainOptions) -> tuple[RecordSet, RecordSet | None]:
    """Those to train on, and those that are held out. Without training, the second may stand for both."""
    held_out = open_records(options.eval_file, flag="--eval_file") if options.eval_file else None
    records = open_records(options.input_file) if options.input_file else held_out
    assert records
    records.check_lengths(
        **{name: options.given.get(name) for name in ("max_seq_length", "max_predictions_per_seq")}
    )
    records.check_complete()
    if options.eval_file is None:  # An empty --eval_file asks for no evaluation.
        held_out = records.held_out_parts(shares_of(options.input_weights, options.input_file))
    if "eval_every_steps" in options.given and not held_out:
        raise BertsmithError("--eval_every_steps needs held-out records. Give --eval_file.")
    if evaluated := held_out or (records if options.do_eval else None):
        evaluated.check_complete()
        evaluated.check_masks("Evaluation needs stored masks: give an --eval_file from create-data.")
        if options.input_file and {s.sha256 for s in records.shards} & {s.sha256 for s in evaluated.shards}:
            logger.warning("The evaluation uses the training records, so its metrics are not held out.")
    return records, held_out


def _check_complete(options: PretrainOptions, is_resuming: bool) -> None:
    """Refuses options that need another, now that the run's folder has had its say."""
    if not options.input_file and (options.do_train or not options.eval_file):
        raise BertsmithError("Give --input_file, the records that create-data wrote.")
    if not (options.do_train or options.init_checkpoint or is_resuming):
        raise BertsmithError(
            f"{options.output_dir} holds no checkpoint, so --do_eval would measure random weights. "
            "Add --do_train, or name a model with --init_checkpoint."
        )
    needing_a_model = {
        "--recipe=adapt": options.recipe == "adapt",
        "--transfer_vocabulary": options.transfer_vocabulary,
        "--freeze": options.freeze,
    }
    for flag, is_given in needing_a_model.items():
        if is_given and not (options.init_checkpoint or is_resuming):
            raise BertsmithError(f"{flag} is for continuing a model. Name that with --init_checkpoint.")


def _for_trained_weights(records: RecordSet, source: sources.Source, config: Architecture) -> RecordSet:
    """What the model lacks would be random. Without a next-sentence head, its records count as unpaired."""
    lacking = [part for part, shapes in config.parts(None).items() if shapes.keys() - source.weights]
    if needed := [part for part in lacking if part in ("encoder", "masked-LM head")]:
        raise BertsmithError(
            f"{source.name} has no whole {needed[0]}, so --do_eval would measure random weights. "
            "Add --do_train, or choose another --init_checkpoint."
        )
    if lacking and records.has_next_sentence:
        logger.info(f"{source.name} has no {lacking[-1]}, so there are no next-sentence metrics.")
        return dataclasses.replace(records, has_next_sentence=False)
    return records


def _choose_vocabulary(
    options: PretrainOptions, record_sets: list[RecordSet], inherited: Assets
) -> tuple[Vocabulary | None, Casing | None]:
    """From the flags, else the records' manifests, else the checkpoint that the run starts from."""
    given = sources.find_vocabulary(options.vocab_file) if options.vocab_file else (None, None)
    vocabulary = given[0] or next((r.vocabulary for r in record_sets if r.vocabulary), inherited.vocabulary)
    recorded = next((records.casing for records in record_sets if records.casing), None)
    for name, value in vars(recorded).items() if recorded else ():
        if getattr(options, name) not in (None, value):
            raise BertsmithError(f"--{name} is {not value}, but the records were made with {value}. Omit it.")
    casing, is_given = recorded or given[1] or inherited.casing, options.do_lower_case is not None
    if is_given or options.strip_accents is not None:
        casing = options.choose_casing(casing, vocabulary, "The vocabulary")
    if casing and inherited.casing and casing != inherited.casing and not options.transfer_vocabulary:
        model = options.init_checkpoint or f"the run in {options.output_dir}"
        problem = f"The records are {casing.describe()}. For {model}, text was {inherited.casing.describe()}."
        if not is_given:
            raise BertsmithError(
                f"{problem} Make them again with the model as --vocab_file, or confirm the change with "
                f"--do_lower_case={str(casing.do_lower_case).lower()}."
            )
        logger.warning(problem)
    return vocabulary, casing


def _check_records(records: RecordSet, config: Architecture, vocabulary: Vocabulary | None) -> None:
    path = records.shards[0].path
    if vocabulary and records.vocabulary and records.vocabulary != vocabulary:
        raise BertsmithError(
            f"{path} was made with another vocabulary ({len(records.vocabulary):,} tokens) than this run's "
            f"({len(vocabulary):,} tokens). Use the same --vocab_file for all records."
        )
    if (largest_id := max(records.largest_id, len(vocabulary or ()) - 1)) >= config.vocab_size:
        raise BertsmithError(
            f"Ids in {path} go up to {largest_id}, but the config's vocab_size is {config.vocab_size}. "
            "Set vocab_size to the number of lines in the vocabulary."
        )
    if vocabulary and records.largest_id >= len(vocabulary):
        raise BertsmithError(
            f"{path} has the id {records.largest_id}, but the vocabulary has {len(vocabulary)} tokens. "
            "Give the --vocab_file that the records were made with."
        )
    if records.max_seq_length > config.max_position_embeddings:
        raise BertsmithError(
            f"Records in {path} have length {records.max_seq_length}, but the config's "
            f"max_position_embeddings is {config.max_position_embeddings}. Raise it, or make shorter records."
        )
    if records.has_next_sentence and config.type_vocab_size < 2:
        raise BertsmithError(f"{path} has 2 segments, but the config's type_vocab_size is 1. Set it to 2.")
