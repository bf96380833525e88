"""Gathers the records and the model of a pretraining run, and refuses parts that do not fit together."""

import dataclasses
import functools
import logging

from bertsmith.errors import BertsmithError
from bertsmith.estimator.spec import Shapes, WarmStart
from bertsmith.formats import sources
from bertsmith.formats.assets import Assets
from bertsmith.formats.sources import Source, Weights
from bertsmith.formats.warm_start import choose_config, config_for_vocabulary, fit_weights, with_vocabulary
from bertsmith.model.architecture import Architecture, has_next_sentence_head
from bertsmith.pretraining.evaluation import EvalSample
from bertsmith.pretraining.options import PretrainOptions
from bertsmith.pretraining.settings import PretrainSettings
from bertsmith.records.sets import RecordSet, open_records
from bertsmith.runs.plan import DataFacts
from bertsmith.runs.stored import StoredRun
from bertsmith.text.casing import Casing
from bertsmith.text.vocabulary import Vocabulary

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True, kw_only=True)
class PretrainInputs:
    records: RecordSet
    held_out: RecordSet | None
    eval_sample: EvalSample | None  # This is the part of `held_out` that an evaluation reads.
    config: Architecture
    model: Assets
    start: Source | None  # A resumed run does without its --init_checkpoint, which may be gone by then.
    warm_start: WarmStart | None

    @property
    def evaluated(self) -> RecordSet:
        return self.held_out or self.records

    @property
    def data_facts(self) -> DataFacts:
        sample = self.eval_sample
        return DataFacts(
            train_data=self.records.fingerprint,
            train_rows=self.records.count,
            max_seq_length=self.records.max_seq_length,
            eval_data=self.held_out.fingerprint if self.held_out else None,
            eval_sample=sample.records.count if sample and not sample.is_whole else None,
        )


def gather_inputs(options: PretrainOptions, settings: PretrainSettings, stored: StoredRun) -> PretrainInputs:
    is_resuming = stored.step > 0
    _check_complete(options, settings, is_resuming)
    records, held_out = _open_records(options, settings)

    start = None
    if options.init_checkpoint and not is_resuming:
        start = sources.open_model(options.init_checkpoint)
    inherited = start.assets if start else stored.model
    vocabulary, casing = _choose_vocabulary(options, [records, held_out or records], inherited)
    if options.export_dir and not vocabulary:
        raise BertsmithError("These records have no manifest, so --export_dir needs a --vocab_file.")
    transfers_vocabulary = options.transfer_vocabulary and not is_resuming
    config = _choose_config(options, inherited, vocabulary, transfers_vocabulary)

    if not has_next_sentence_head(config):
        records = _without_next_sentence(records)
        held_out = _without_next_sentence(held_out) if held_out else None
    _check_records(records, config, vocabulary)
    if held_out:
        _check_records(held_out, config, vocabulary)
    if "embeddings" in (settings.freeze or "") and inherited.vocabulary not in (None, vocabulary):
        logger.warning("With --freeze=embeddings the new tokens learn nothing. Freeze layers instead.")

    # The next-sentence head is left out of an evaluation if it has learned nothing.
    if options.trains:
        if held_out and not records.has_next_sentence:
            held_out = _without_next_sentence(held_out)
    elif start and held_out:
        held_out = _for_trained_weights(held_out, start, config)
    elif start:
        records = _for_trained_weights(records, start, config)

    sample = None
    if held_out:
        sample = EvalSample.of(held_out, settings.max_eval_steps, settings.eval_batch_size, config.vocab_size)
    warm_start = None
    if start:
        warm_start = functools.partial(_starting_weights, start, vocabulary, config, transfers_vocabulary)
    prefers_mean = start.prefers_mean if start else sources.BEST_POOLING in inherited.facts
    facts = {sources.BEST_POOLING: "mean"} if prefers_mean else {}
    return PretrainInputs(
        records=records,
        held_out=held_out,
        eval_sample=sample,
        config=config,
        model=Assets(config, vocabulary, casing, facts=facts),
        start=start,
        warm_start=warm_start,
    )


def _check_complete(options: PretrainOptions, settings: PretrainSettings, is_resuming: bool) -> None:
    """Refuses a flag that needs another one, now that the run's folder has had its say."""
    if not settings.input_file and (options.trains or not settings.eval_file):
        raise BertsmithError("Give --input_file, the records that create-data wrote.")
    if options.init_checkpoint or is_resuming:
        return
    if not options.trains:
        raise BertsmithError(
            f"{options.output_dir} holds no checkpoint, so --do_eval would measure random weights. "
            "Add --do_train, or name a model with --init_checkpoint."
        )
    flags_that_need_a_model = {
        "--recipe=adapt": settings.recipe == "adapt",
        "--transfer_vocabulary": options.transfer_vocabulary,
        "--freeze": settings.freeze,
    }
    for flag, is_given in flags_that_need_a_model.items():
        if is_given:
            raise BertsmithError(f"{flag} is for continuing a model. Name that with --init_checkpoint.")


def _open_records(options: PretrainOptions, settings: PretrainSettings) -> tuple[RecordSet, RecordSet | None]:
    """Returns the records to train on, and those that are held out.

    An evaluation alone needs no --input_file, and the held-out records then stand for both.
    """
    held_out = open_records(settings.eval_file, flag="--eval_file") if settings.eval_file else None
    records = open_records(settings.input_file) if settings.input_file else held_out
    assert records
    records.check_lengths(
        max_seq_length=options.max_seq_length, max_predictions_per_seq=options.max_predictions_per_seq
    )
    records.check_complete()
    if settings.eval_file is None:  # An empty --eval_file asks for no evaluation.
        held_out = records.held_out_parts(settings.shares)
    if options.eval_every_steps and not held_out:
        raise BertsmithError("--eval_every_steps needs held-out records. Give --eval_file.")

    if held_out or options.do_eval:
        evaluated = held_out or records
        evaluated.check_complete()
        evaluated.check_masks("Evaluation needs stored masks: give an --eval_file from create-data.")
        training_digests = {shard.sha256 for shard in records.shards}
        if settings.input_file and any(shard.sha256 in training_digests for shard in evaluated.shards):
            logger.warning("The evaluation uses the training records, so its metrics are not held out.")
    return records, held_out


def _choose_vocabulary(
    options: PretrainOptions, record_sets: list[RecordSet], inherited: Assets
) -> tuple[Vocabulary | None, Casing | None]:
    """Returns those of the flags, or else of the records' manifests, or else of the inherited model."""
    given_vocabulary = given_casing = None
    if options.vocab_file:
        given_vocabulary, given_casing = sources.find_vocabulary(options.vocab_file)
    recorded_vocabulary = next((records.vocabulary for records in record_sets if records.vocabulary), None)
    recorded_casing = next((records.casing for records in record_sets if records.casing), None)
    vocabulary = given_vocabulary or recorded_vocabulary or inherited.vocabulary
    casing = recorded_casing or given_casing or inherited.casing

    if recorded_casing:
        _check_casing_flag("do_lower_case", options.do_lower_case, recorded_casing.do_lower_case)
        _check_casing_flag("strip_accents", options.strip_accents, recorded_casing.strip_accents)
    if options.do_lower_case is not None or options.strip_accents is not None:
        casing = options.choose_casing(casing, vocabulary, "The vocabulary")

    if casing and inherited.casing and casing != inherited.casing and not options.transfer_vocabulary:
        model = options.init_checkpoint or f"the run in {options.output_dir}"
        problem = f"The records are {casing.describe()}. For {model}, text was {inherited.casing.describe()}."
        if options.do_lower_case is None:
            raise BertsmithError(
                f"{problem} Make them again with the model as --vocab_file, or confirm the change with "
                f"--do_lower_case={str(casing.do_lower_case).lower()}."
            )
        logger.warning(problem)
    return vocabulary, casing


def _check_casing_flag(name: str, given: bool | None, recorded: bool | None) -> None:
    if given not in (None, recorded):
        raise BertsmithError(f"--{name} is {given}, but the records were made with {recorded}. Omit it.")


def _choose_config(
    options: PretrainOptions, inherited: Assets, vocabulary: Vocabulary | None, transfers_vocabulary: bool
) -> Architecture:
    inherited_config = inherited.config
    if transfers_vocabulary:
        if vocabulary is None or vocabulary is inherited.vocabulary:
            raise BertsmithError("--transfer_vocabulary needs the records' vocabulary. Give --vocab_file.")
        if inherited_config:
            inherited_config = config_for_vocabulary(inherited_config, inherited.vocabulary, vocabulary)
    config = choose_config(options.bert_config_file, inherited_config, vocabulary)
    if not config:
        raise BertsmithError("Give --bert_config_file. `bertsmith vocab` writes one for each model size.")
    return config


def _starting_weights(
    start: Source,
    vocabulary: Vocabulary | None,
    config: Architecture,
    transfers_vocabulary: bool,
    shapes: Shapes,
) -> Weights:
    if transfers_vocabulary and vocabulary:
        return fit_weights(with_vocabulary(start, vocabulary, config.vocab_size), shapes)
    return fit_weights(start, shapes, vocabulary=vocabulary)


def _without_next_sentence(records: RecordSet) -> RecordSet:
    return dataclasses.replace(records, has_next_sentence=False)


def _for_trained_weights(records: RecordSet, source: Source, config: Architecture) -> RecordSet:
    """Returns the records as a model can be scored on them. Any part that it lacks would be random."""
    lacking = [part for part, shapes in config.parts(None).items() if shapes.keys() - source.weights]
    for part in lacking:
        if part in ("encoder", "masked-LM head"):
            raise BertsmithError(
                f"{source.name} has no whole {part}, so --do_eval would measure random weights. "
                "Add --do_train, or choose another --init_checkpoint."
            )
    if lacking and records.has_next_sentence:
        logger.info(f"{source.name} has no {lacking[-1]}, so there are no next-sentence metrics.")
        return _without_next_sentence(records)
    return records


def _check_records(records: RecordSet, config: Architecture, vocabulary: Vocabulary | None) -> None:
    path = records.shards[0].path
    if vocabulary and records.vocabulary and records.vocabulary != vocabulary:
        raise BertsmithError(
            f"{path} was made with another vocabulary ({len(records.vocabulary):,} tokens) than this run's "
            f"({len(vocabulary):,} tokens). Use the same --vocab_file for all records."
        )
    largest_id = max(records.largest_id, len(vocabulary) - 1) if vocabulary else records.largest_id
    if largest_id >= config.vocab_size:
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
