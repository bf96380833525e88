"""What each command prints, given its options and the result of its function."""

from __future__ import annotations

import datetime
import itertools
import os
from typing import TYPE_CHECKING, Any

from rich.filesize import decimal

import bertsmith
from bertsmith.cli import terminal
from bertsmith.cli.inspect_report import print_examples
from bertsmith.errors import counted, listing
from bertsmith.finetuning.unseen import SEEN_EXAMPLES, UNSEEN_SUFFIX, is_about_seen_examples
from bertsmith.formats import held_out_loss
from bertsmith.formats.checkpoint import BEST_FOLDER, last_step
from bertsmith.formats.history import by_part
from bertsmith.formats.provenance import describe_files
from bertsmith.runs.summary import read_outcome, summarize_run

if TYPE_CHECKING:
    from bertsmith.corpus.vocab import VocabSummary
    from bertsmith.data import Summary
    from bertsmith.downstream.attention import Attention
    from bertsmith.downstream.fill_mask import Candidate
    from bertsmith.downstream.score import Likelihood
    from bertsmith.finetuning.task import Evaluation
    from bertsmith.formats.export import ExportSummary

_TIMES = {
    "rate_trials_seconds": "time trying rates, at most",
    "evaluation_seconds": "time evaluating",
    "total_seconds": "total time",
}
_FITTED = 0.9  # A model has fitted its training rows if its main metric on them reaches this.
_TOO_SMALL = "No practical number of seeds or examples would show so small a difference."


def vocab(options: bertsmith.VocabOptions, made: VocabSummary) -> None:
    fit = made.fit
    before = made.fit_of_base
    facts = {
        "tokens": f"{len(made.vocabulary):,}",
        "words in the corpus": f"{fit.words:,}",
        "pieces per word": f"{fit.pieces_per_word:.3f}",
        "[UNK] rate": f"{fit.unknown_rate:.3%}",
        "casing": made.casing.describe(),
        "model": f"{made.config.num_hidden_layers} layers of width {made.config.hidden_size}",
        "written to": f"{options.output_dir}: vocab.txt, bert_config.json, tokenizer_config.json",
    }
    if before:
        facts["tokens"] += f", of which {made.new_tokens:,} are new"
        facts["pieces per word"] += f", from {before.pieces_per_word:.3f}"
        facts["[UNK] rate"] += f", from {before.unknown_rate:.3%}"
    terminal.print_facts(facts)


def create_data(options: bertsmith.CreateDataOptions, summary: Summary) -> None:
    first, *others = summary.shards
    print_examples(map(vars, summary.examples), has_pairs=summary.next_sentence_prediction)
    facts = {
        "corpus": f"{counted(summary.documents, 'document')}, {counted(summary.sentences, 'sentence')}, "
        f"{summary.tokens:,} tokens ({summary.unknown_share:.2%} [UNK])",
        "casing": summary.casing.describe(),
        "records": f"{summary.records:,} in {describe_files([shard.size for shard in summary.shards])}",
        "length": f"mean {summary.mean_length:.1f} of {summary.max_seq_length}",
        "predictions": f"mean {summary.mean_predictions:.1f} of {summary.max_predictions_per_seq}",
        "random next": f"{summary.random_next_share:.1%}" if summary.next_sentence_prediction else "no pairs",
        "wrote": first.path + (f" to {others[-1].path}" if others else ""),
    }
    if held_out := summary.held_out:
        documents = counted(held_out.documents, "document")
        origin = documents if held_out.has_whole_documents else f"the end of {documents}"
        facts["held out"] = f"{held_out.tokens:,} tokens from {origin}, in {held_out.shard.path}"
    facts["time"] = f"{summary.seconds:.1f} s"
    terminal.print_facts(facts)


def pretrain(options: bertsmith.PretrainOptions, results: dict[str, float]) -> None:
    if options.dry_run:
        terminal.print_facts(dict(itertools.starmap(_cost, results.items())))
    elif len(parts := by_part(results)) > 1:
        rows = [
            [name, *(round(own[name], 4) if name in own else "" for own in parts.values())]
            for name in sorted(parts[""])
        ]
        terminal.print_table(["", *(part or "all" for part in parts)], rows)
    else:
        terminal.print_facts({name: round(results[name], 4) for name in sorted(results)})
    if options.trains and not options.dry_run:
        changes = held_out_loss.loss_changes(options.output_dir, last_step(options.output_dir))
        terminal.print_facts(held_out_loss.describe(changes) | {"model": options.output_dir})


def _cost(name: str, value: float) -> tuple[str, object]:
    if name.startswith("epochs"):
        return name, f"{value:,.2f}"
    if name in _TIMES:
        return _TIMES[name], datetime.timedelta(seconds=round(value))
    shown = decimal(int(value)) if name.endswith("_bytes") else f"{round(value, 1):,}"
    return name.removesuffix("_bytes").replace("_", " "), shown


def finetune(options: bertsmith.FinetuneOptions, evaluation: Evaluation | None) -> None:
    folders = {"model": options.output_dir}
    best = summarize_run(options.output_dir)["best"] if evaluation else None
    if best:
        folders["best model"] = (
            f"{os.path.join(options.output_dir, BEST_FOLDER)}, after epoch {best.get('epoch', 0):.3g}"
        )
    _print_evaluation(evaluation, folders)
    outcome = read_outcome(options.output_dir)
    metric = outcome.get("metric", "").removeprefix("eval_")
    fit = outcome.get("training_score")
    if "teacher" in outcome:
        terminal.stdout.print()
        _print_teacher_and_student(metric, outcome["teacher"], outcome["student"])
    if fit is not None and fit < _FITTED:
        terminal.stdout.print(
            f"The model has not fitted its training rows: its {metric} on them is {fit:.2f}. "
            "Unless their labels are noisy, try more --num_train_epochs or a larger model."
        )


def _print_teacher_and_student(metric: str, teacher: dict[str, Any], student: dict[str, Any]) -> None:
    header = ["", "parameters", "MB", "texts a second"]
    has_scores = student["score"] is not None
    if has_scores:
        header.insert(1, f"held-out {metric}")
    rows = []
    for role, model in (("teacher", teacher), ("student", student)):
        size = model["parameters"]
        row: list[object] = [role, f"{size:,}", f"{4 * size / 1e6:,.1f}", f"{model['texts_per_second']:,.0f}"]
        if has_scores:
            row.insert(1, "may have seen them" if model["score"] is None else _shown(model["score"]))
        rows.append(row)
    terminal.print_table(header, rows)


def evaluate(options: bertsmith.EvaluateOptions, evaluation: Evaluation) -> None:
    _print_evaluation(evaluation, {"written to": options.output_file} if options.output_file else {})


def _print_evaluation(evaluation: Evaluation | None, facts: dict[str, str]) -> None:
    if evaluation:
        header, *rows = evaluation.table
        terminal.print_table(header, [list(map(_shown, row)) for row in rows])
        terminal.stdout.print()
    metrics = evaluation.metrics if evaluation else {}
    shown = {name: _shown(value) for name, value in metrics.items() if not is_about_seen_examples(name)}
    for name in shown:
        if name + UNSEEN_SUFFIX in metrics:
            shown[name] = f"{shown[name]}   unseen: {_shown(metrics[name + UNSEEN_SUFFIX])}"
    terminal.print_facts(shown | facts)
    if SEEN_EXAMPLES in metrics:
        has_unseen = any(name.endswith(UNSEEN_SUFFIX) for name in metrics)
        terminal.stdout.print(_about_seen_examples(int(metrics[SEEN_EXAMPLES]), has_unseen=has_unseen))


def _about_seen_examples(count: int, *, has_unseen: bool, how: str = "trained") -> str:
    seen = f"The model, or one that it learned from, was {how} on {count:,} of the scored examples"
    if has_unseen:
        return f'{seen}. "unseen" is the score without them.'
    return f"{seen}, which leaves none to score. So these scores are not held out."


def compare(options: bertsmith.CompareOptions, results: dict[str, Any]) -> None:
    models = results["models"]
    metric = f"{results['scored_on']} {results['metric'].removeprefix('eval_')}"

    def shown(value: float | None, form: str) -> str:
        return "" if value is None else format(value, form)

    forms = {"learning_rate": "g", "mean": ".4f", "standard_deviation": ".4f", "difference": "+.4f"}
    header = ["model", "rate", metric, "st. dev.", "difference"]
    has_unseen = any(model["mean_unseen"] is not None for model in models)
    if has_unseen:
        forms["mean_unseen"] = ".4f"
        header.append("unseen")
    terminal.print_table(
        header,
        [[model["checkpoint"], *(shown(model[name], forms[name]) for name in forms)] for model in models],
    )
    terminal.stdout.print()
    for model in models[1:]:
        terminal.stdout.print(terminal.plain(_verdict(model, options.num_seeds)))
    seen_examples = max(model["seen_examples"] for model in models)
    if seen_examples:
        terminal.stdout.print(
            _about_seen_examples(seen_examples, has_unseen=has_unseen, how="trained or tuned")
        )
    if not options.test_file:
        terminal.stdout.print(
            "Rate and epoch were chosen on the same file, so the scores are too high. Give --test_file."
        )
    terminal.print_facts({"results": os.path.join(options.output_dir, "comparison.json")})


def _verdict(model: dict[str, Any], seeds: int) -> str:
    name = model["checkpoint"]
    difference = model["difference"]
    margin = model["margin"]
    if margin is None:
        return f"One seed cannot tell whether {name} differs from the first model. Raise --num_seeds."
    amount = f"{difference:+.4f} ± {margin:.4f} at 95%, from {seeds} seeds and {model['examples']:,} examples"
    if not model["within_noise"]:
        return f"{name} is {'better' if difference > 0 else 'worse'} than the first model ({amount})."
    needs = [f"--num_seeds={model['seeds_needed']}"] if (model["seeds_needed"] or 0) > seeds else []
    if (model["examples_needed"] or 0) > model["examples"]:
        needs.append(f"about {model['examples_needed']:,} examples to score")
    advice = f"A difference of this size would show with {' and '.join(needs)}." if needs else _TOO_SMALL
    return (
        f"{name} cannot be told from the first model: the difference is within the noise ({amount}). {advice}"
    )


def score(options: bertsmith.ScoreOptions, total: Likelihood) -> None:
    facts = {**total._asdict(), "pseudo_perplexity": total.pseudo_perplexity}
    terminal.print_facts(
        {name: _shown(value) for name, value in facts.items()} | {"output": options.output_file}
    )


def _shown(value: object) -> object:
    if not isinstance(value, float):
        return value
    # Scores and their errors may be of any size.
    return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e12 else f"{value:.3e}"


def export(options: bertsmith.ExportOptions, summary: ExportSummary) -> None:
    but = f", but for {listing(summary.left_out, 4)}, left out" if summary.left_out else ""
    size = f"{summary.size_in_bytes / 1e6:,.1f} MB"
    if summary.onnx_file:  # The folder holds the model two or three times.
        size = f"{summary.onnx_size_in_bytes / 1e6:,.1f} MB in {summary.onnx_file}"
    terminal.print_facts(
        {
            "source": summary.source,
            "export": f"{options.export_dir} ({summary.format})",
            "size": f"{summary.parameters:,} parameters, {size}",
            "check": f"read back, and equal to the source{but}",
            **summary.int8,
        }
    )


def predict(options: bertsmith.PredictOptions, count: int) -> None:
    terminal.print_facts({"predictions": f"{count:,}", "output": options.output_file})


def fill_mask(options: bertsmith.FillMaskOptions, masks: list[list[Candidate]]) -> None:
    for number, candidates in enumerate(masks, 1):
        if number > 1:
            terminal.stdout.print()
        header = (f"[MASK] {number}" if len(masks) > 1 else "[MASK]", "probability")
        terminal.print_table(header, [(token, f"{probability:.4f}") for token, probability in candidates])


def embed(options: bertsmith.EmbedOptions, count: int) -> None:
    terminal.print_facts({"texts": f"{count:,}", "output": options.output_file})


def attention(options: bertsmith.AttentionOptions, found: Attention) -> None:
    terminal.print_facts({"tokens": " ".join(found.tokens), "picture": options.output_file})
