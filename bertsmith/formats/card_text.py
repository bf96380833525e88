"""Makes the text of a model card's program from the files in `card_programs/`."""

import ast
import dataclasses
import importlib.resources
import math
import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any

from bertsmith.formats import card_programs
from bertsmith.formats.loading import Model
from bertsmith.model.task_heads import THRESHOLD, TaskInfo
from bertsmith.text.characters import CHINESE
from bertsmith.text.framing import HEAD_SHARES
from bertsmith.text.tokenizer import room_for

_SETTINGS_MODULE = f"{card_programs.__name__}.settings"
_MAX_QUESTION_TOKENS = 64


@dataclasses.dataclass
class _Piece:
    """One file of `card_programs/`, taken apart."""

    code: str  # This is all that follows its imports.
    imports: list[ast.Import | ast.ImportFrom]  # These are its imports of other packages.
    settings: set[str]  # It uses these constants of `settings.py`.


def program(model: Model, class_name: str, onnx_file: str | None) -> str:
    """Returns the program that runs an export: its `onnx_file`, or else its class in transformers."""
    if onnx_file:
        names = ["in_onnx_runtime", "inputs", *_pieces_for(model.task)]
    elif model.task:
        names = ["load_in_transformers", "in_transformers", "inputs", *_pieces_for(model.task)]
    else:
        names = ["load_in_transformers"]
    pieces = [_read_piece(name) for name in names]

    sections = [_import_lines(pieces)]
    used_settings = {name for piece in pieces for name in piece.settings}
    if used_settings:
        values = _settings(model, onnx_file)
        sections.append(_settings_lines({name: values[name] for name in used_settings}))
    sections.append("\n\n\n".join(piece.code for piece in pieces))
    text = "\n\n".join(sections) + "\n"
    return re.sub(r"\bAutoModel\b", class_name, text)


def _pieces_for(task: TaskInfo | None) -> list[str]:
    """Returns the names of the pieces that do a task. Each task's own piece is named after it."""
    if task is None:
        return ["embed"]
    if task.head.is_pooled:
        return ["whole_text", task.name]
    return [task.name]


def _settings(model: Model, onnx_file: str | None) -> dict[str, Any]:
    """Returns this model's value for each constant in `card_programs/settings.py`."""
    tokenizer = model.tokenizer
    task_settings = model.task.settings if model.task else {}
    modules = None if model.task else model.sentence_modules
    length = model.max_seq_length
    if modules and modules.max_seq_length:
        length = min(length, modules.max_seq_length)
    cls_id, *separator_ids, sep_id = tokenizer.frame([[], []]).input_ids.tolist()
    max_pair_tokens = room_for(tokenizer, length, texts=2)
    reads_pairs = task_settings.get("texts_a_row") == 2

    def number(name: str, default: float | None) -> float | None:
        """Returns one of the task's settings. A file may hold anything, but only a number gets through."""
        value = task_settings.get(name, default)
        return value if isinstance(value, int | float) else None

    return {
        "ONNX_FILE": onnx_file,
        "CLS_ID": cls_id,
        "SEP_ID": sep_id,
        "SEPARATOR_IDS": separator_ids,
        "UNKNOWN_ID": model.vocabulary.unk_id,
        "READS_SEGMENTS": model.reads_segments,
        "MAX_TOKENS": room_for(tokenizer, length),
        "MAX_PAIR_TOKENS": max_pair_tokens,
        "HEAD_SHARE": HEAD_SHARES[model.truncation],
        "EXAMPLE_TEXTS": ["A text", "A second text"] if reads_pairs else ["A text"],
        "THRESHOLD": float(task_settings.get("threshold", THRESHOLD)),
        "CHINESE": CHINESE,
        "MAX_QUESTION_TOKENS": min(_MAX_QUESTION_TOKENS, max_pair_tokens // 2),
        "MAX_ANSWER_TOKENS": number("max_answer_length", 30),
        "DOC_STRIDE": number("doc_stride", 128),
        "NO_ANSWER_THRESHOLD": number("null_score_diff_threshold", None),
        "HAS_DEFAULT_PROMPT": bool(modules and modules.default_prompt),
    }


def _source_of(name: str) -> str:
    return importlib.resources.files(card_programs).joinpath(f"{name}.py").read_text(encoding="utf-8")


def _read_piece(name: str) -> _Piece:
    source = _source_of(name)
    imports = [node for node in ast.parse(source).body if isinstance(node, ast.Import | ast.ImportFrom)]
    code_lines = source.splitlines()[imports[-1].end_lineno :]
    piece = _Piece(code="\n".join(code_lines).strip(), imports=[], settings=set())
    for node in imports:
        module = _imported_module(node)
        if module == _SETTINGS_MODULE:
            piece.settings.update(alias.name for alias in node.names)
        elif not module.startswith(card_programs.__name__):
            piece.imports.append(node)
    return piece


def _imported_module(node: ast.Import | ast.ImportFrom) -> str:
    if isinstance(node, ast.ImportFrom):
        return node.module or ""
    return node.names[0].name


def _import_lines(pieces: Sequence[_Piece]) -> str:
    """Returns each of the pieces' imports once, with those of the standard library first."""
    standard = set()
    others = set()
    for piece in pieces:
        for node in piece.imports:
            if _imported_module(node) in sys.stdlib_module_names:
                standard.add(ast.unparse(node))
            else:
                others.add(ast.unparse(node))

    def in_order(lines: set[str]) -> str:
        return "\n".join(sorted(lines, key=lambda line: (line.startswith("from "), line)))

    return "\n\n".join(in_order(lines) for lines in (standard, others) if lines)


def _settings_lines(values: Mapping[str, Any]) -> str:
    """Returns an assignment for each value, in the order of `settings.py` and with its comment there."""
    source = _source_of("settings")
    source_lines = source.splitlines()
    lines = []
    for node in ast.parse(source).body:
        if isinstance(node, ast.AnnAssign) and ast.unparse(node.target) in values:
            name = ast.unparse(node.target)
            assert node.end_lineno is not None
            comment = source_lines[node.end_lineno - 1][node.end_col_offset :]
            lines.append(f"{name} = {_literal(values[name])}{comment}")
    return "\n".join(lines)


def _literal(value: Any) -> str:
    """Returns Python's text for a value, in ASCII."""
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    return ascii(value)
