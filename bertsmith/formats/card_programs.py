"""The program on a model card. It gives what `predict` or `embed` does, which no config can tell in full.

Only numbers are put into it. Labels are the user's text, so it reads them from the config.
"""

from bertsmith.formats.loading import Model
from bertsmith.model.task_heads import THRESHOLD
from bertsmith.text.characters import CHINESE
from bertsmith.text.tokenizer import room_for

_LOADING = """from transformers import AutoTokenizer, {class_name}

tokenizer = AutoTokenizer.from_pretrained("path/to/this/folder")
model = {class_name}.from_pretrained("path/to/this/folder")
"""
_IN_TRANSFORMERS = """import numpy as np
import torch
{loading}labels = model.config.id2label


def encode(text):
    found = tokenizer(text, add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True)
    return found["input_ids"], found["offset_mapping"]


def compute(inputs):
    with torch.no_grad():
        outputs = model(**{{name: torch.tensor([values]) for name, values in inputs.items()}})
    return [logits[0].numpy() for logits in outputs.values()]
"""
_IN_ONNX_RUNTIME = """import json
from pathlib import Path

import numpy as np
import onnxruntime
from tokenizers import Tokenizer

folder = Path("path/to/this/folder")
session = onnxruntime.InferenceSession(folder / "{file}")
tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
tokenizer.no_truncation()
tokenizer.encode_special_tokens = True  # A literal [SEP] stays text.
{reading}


def encode(text):
    found = tokenizer.encode(text, add_special_tokens=False)
    return found.ids, found.offsets


def compute(inputs):
    outputs = session.run(None, {{name: np.array([values], np.int64) for name, values in inputs.items()}})
    return [values[0] for values in outputs]
"""
_LABELS = """names = json.loads((folder / "config.json").read_bytes()).get("id2label", {})
labels = {int(index): name for index, name in names.items()}"""
_PROMPT = """usage = json.loads((folder / "config_sentence_transformers.json").read_bytes())
prompt = usage["prompts"][usage["default_prompt_name"]]"""
_RUNNING = """

def run(first, second=None):
    ids = {single} if second is None else {pair}
    inputs = {{"input_ids": ids, "attention_mask": [1] * len(ids)}}{segments}
    return compute(inputs)

"""
_VECTOR = """
def embed(text):
    _, vector = run(encode(prompt + text)[0][:{room}])
    return vector


print(embed("A text"))
"""
_SEGMENTS = '\n    inputs["token_type_ids"] = [int(at >= len(first) + 2) for at in range(len(ids))]'
_WHOLE_TEXT = """
def cut(ids, room):
    head = {head}
    return ids if len(ids) <= room else ids[:head] + ids[len(ids) - room + head :]


def predict(text, text_pair=None):
    first = encode(text)[0]
    if text_pair is None:
        (logits,) = run(cut(first, {room}))
    else:  # The longer text gives way first.
        second = encode(text_pair)[0]
        kept = min(len(first), max({pair_room} - len(second), ({pair_room} + 1) // 2))
        (logits,) = run(cut(first, kept), cut(second, {pair_room} - kept))
    return {decision}


print(predict("A text"{second_text}))
"""
_HEADS = {"head": "room", "tail": "0", "head_tail": "room // 4"}
_DECISIONS = {
    "classify": "labels[logits.argmax()]",
    "regress": "float(logits[0])",
    "multilabel": "[labels[index] for index in np.flatnonzero(1 / (1 + np.exp(-logits)) > {threshold})]",
}
_TAGS = """
def tag(words, room={room}):
    pieces = [encode(word)[0] or [{unknown}] for word in words]
    ids, stride = sum(pieces, []), room // 2
    starts = range(0, max(len(ids) - room, 0) + stride, stride)  # Of windows that overlap by half.
    logits = [run(ids[start : start + room])[0] for start in starts]
    borders = [(2 * start + room + stride) // 2 for start in starts[:-1]]
    firsts = np.cumsum([0, *map(len, pieces)])[:-1]  # A word's tag is that of its first piece.
    windows = np.searchsorted(borders, firsts, "right")
    return [labels[logits[window][1 + at - starts[window]].argmax()] for at, window in zip(firsts, windows)]


def predict(text):
    marks = "".join(c for c in set(text) if c in string.punctuation or unicodedata.category(c)[0] == "P")
    words = re.findall(rf"\\s*(?:[^\\s{{re.escape(marks)}}{chinese}]+|\\S)", text)
    entities, open_type = [], None
    for word, name in zip(words, tag(words)):
        has_prefix = re.fullmatch(r"O|[BIESMLU](-\\S.*)?", name)
        part, kind = (name[0], name[2:]) if has_prefix else ("I", name)
        if part in "IMEL" and kind == open_type:
            entities[-1][1] += word
        elif part != "O":
            entities.append([kind, word.lstrip()])
        open_type = kind if part in "BIM" else None
    return entities


print(predict("A sentence."))
"""
_ANSWERS = """
def predict(question, passage, longest_answer={max_answer_length}, threshold={null_score_diff_threshold}):
    asked, (ids, spans) = encode(question)[0][:{question_room}], encode(passage)
    room = {pair_room} - len(asked)
    stride, best, no_answer = min({doc_stride}, room), (-np.inf, ""), np.inf
    for start in range(0, max(len(ids) - room, 0) + stride, stride):
        window = ids[start : start + room]
        starts, ends = run(asked, window)
        no_answer, offset = min(no_answer, starts[0] + ends[0]), len(asked) + {pair_offset}
        for first in range(len(window)):
            for last in range(first, min(first + longest_answer, len(window))):
                if (score := starts[offset + first] + ends[offset + last]) > best[0]:
                    best = score, passage[spans[start + first][0] : spans[start + last][1]]
    return "" if threshold is not None and no_answer - best[0] > threshold else best[1].strip()


print(predict("A question?", "A passage."))
"""
_QA_SETTINGS = {"max_answer_length": 30, "null_score_diff_threshold": None, "doc_stride": 128}


def program(model: Model, class_name: str, onnx_file: str | None) -> str:
    loading, modules = _LOADING.format(class_name=class_name), None if model.task else model.sentence_modules
    if onnx_file:
        reading = _LABELS if model.task else _PROMPT if modules and modules.default_prompt else 'prompt = ""'
        start = _IN_ONNX_RUNTIME.format(file=onnx_file, reading=reading)
    elif model.task:
        start = _IN_TRANSFORMERS.format(loading=loading)
    else:
        return loading
    if model.task and model.task.name == "tag":
        start = f"import re\nimport string\nimport unicodedata\n{start}"
    single, pair = (
        str(model.tokenizer.frame(texts).input_ids.tolist()).replace("-1", "*first").replace("-2", "*second")
        for texts in ([[-1]], [[-1], [-2]])
    )
    segments = _SEGMENTS if model.reads_segments else ""
    return start + _RUNNING.format(segments=segments, single=single, pair=pair) + _for_task(model)


def _for_task(model: Model) -> str:
    if not (task := model.task):
        length = (model.sentence_modules and model.sentence_modules.max_seq_length) or model.max_seq_length
        return _VECTOR.format(room=room_for(model.tokenizer, min(length, model.max_seq_length)))
    tokenizer, settings = model.tokenizer, task.settings
    room, pair_room = (room_for(tokenizer, model.max_seq_length, texts) for texts in (1, 2))
    if task.head.is_pooled:
        return _WHOLE_TEXT.format(
            head=_HEADS[model.truncation],
            room=room,
            pair_room=pair_room,
            decision=_DECISIONS[task.name].format(threshold=float(settings.get("threshold", THRESHOLD))),
            second_text=', "A second text"' if settings.get("texts_a_row") == 2 else "",
        )
    if task.name == "tag":
        return _TAGS.format(room=room, unknown=model.vocabulary.unk_id, chinese=ascii(CHINESE)[1:-1])
    numbers = {name: settings.get(name, usual) for name, usual in _QA_SETTINGS.items()}
    numbers = {name: value if isinstance(value, int | float) else None for name, value in numbers.items()}
    offset = tokenizer.frame([[], []]).second_start
    return _ANSWERS.format(
        **numbers, pair_room=pair_room, question_room=min(64, pair_room // 2), pair_offset=offset
    )
