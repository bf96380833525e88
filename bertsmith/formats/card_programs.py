"""The program on a model card. It gives what `predict` does, with the settings that no config can hold.

Only numbers are put into it. Labels are the user's text, so it reads them from the config.
"""

from bertsmith.formats.loading import Model
from bertsmith.model.task_heads import THRESHOLD
from bertsmith.text.tokenizer import room_for

_LOADING = """from transformers import AutoTokenizer, {class_name}

tokenizer = AutoTokenizer.from_pretrained("path/to/this/folder")
model = {class_name}.from_pretrained("path/to/this/folder")
"""
_RUNNING = """import numpy as np
import torch
{loading}labels = model.config.id2label


def encode(text):
    found = tokenizer(text, add_special_tokens=False, split_special_tokens=True, return_offsets_mapping=True)
    return found["input_ids"], found["offset_mapping"]


def run(first, second=None):
    ids = {single} if second is None else {pair}
    inputs = {{"input_ids": ids, "token_type_ids": [int(at >= len(first) + 2) for at in range(len(ids))]}}
    with torch.no_grad():
        outputs = model(**{{name: torch.tensor([values]) for name, values in inputs.items()}})
    return [logits[0].numpy() for logits in outputs.values()]

"""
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
def predict(words, room={room}):
    pieces = [encode(word)[0] or [{unknown}] for word in words]
    ids, stride = sum(pieces, []), room // 2
    starts = range(0, max(len(ids) - room, 0) + stride, stride)  # Of windows that overlap by half.
    logits = [run(ids[start : start + room])[0] for start in starts]
    borders = [(2 * start + room + stride) // 2 for start in starts[:-1]]
    firsts = np.cumsum([0, *map(len, pieces)])[:-1]  # A word's tag is that of its first piece.
    windows = np.searchsorted(borders, firsts, "right")
    return [labels[logits[window][1 + at - starts[window]].argmax()] for at, window in zip(firsts, windows)]


print(predict(["Some", "words"]))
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
    return "" if threshold is not None and no_answer - best[0] > threshold else best[1]


print(predict("A question?", "A passage."))
"""
_QA_SETTINGS = {"max_answer_length": 30, "null_score_diff_threshold": None, "doc_stride": 128}


def program(model: Model, class_name: str) -> str:
    loading = _LOADING.format(class_name=class_name)
    if not (task := model.task):
        return loading
    tokenizer, settings = model.tokenizer, task.settings
    room, pair_room = (room_for(tokenizer, model.max_seq_length, texts) for texts in (1, 2))
    if task.head.is_pooled:
        body = _WHOLE_TEXT.format(
            head=_HEADS[model.truncation],
            room=room,
            pair_room=pair_room,
            decision=_DECISIONS[task.name].format(threshold=float(settings.get("threshold", THRESHOLD))),
            second_text=', "A second text"' if settings.get("texts_a_row") == 2 else "",
        )
    elif task.name == "tag":
        body = _TAGS.format(room=room, unknown=model.vocabulary.unk_id)
    else:
        numbers = {name: settings.get(name, usual) for name, usual in _QA_SETTINGS.items()}
        numbers = {name: value if isinstance(value, int | float) else None for name, value in numbers.items()}
        offset = tokenizer.frame([[], []]).second_start
        body = _ANSWERS.format(
            **numbers, pair_room=pair_room, question_room=min(64, pair_room // 2), pair_offset=offset
        )
    single, pair = (
        str(tokenizer.frame(texts).input_ids.tolist()).replace("-1", "*first").replace("-2", "*second")
        for texts in ([[-1]], [[-1], [-2]])
    )
    return _RUNNING.format(loading=loading, single=single, pair=pair) + body
