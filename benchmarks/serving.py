"""Times ONNX files on one thread, in turns, so that a drifting machine slows all alike.

python -m benchmarks.serving published TEXT_FILE      our all-MiniLM-L6-v2, Xenova's, and PyTorch
python -m benchmarks.serving export FOLDER TEXT_FILE  the two files of an export with --quantize
"""

import json
import time
from pathlib import Path
from statistics import median

import numpy as np
import onnxruntime
from huggingface_hub import hf_hub_download
from tokenizers import Tokenizer

from benchmarks.measuring import BERTSMITH, measure, run_named
from benchmarks.peers import run_peer

MODEL, PUBLISHED = "sentence-transformers/all-MiniLM-L6-v2", "Xenova/all-MiniLM-L6-v2"
FILES = {"float32": "onnx/model.onnx", "int8": "onnx/model_quantized.onnx"}
TEXTS, ROUNDS = 64, 5
IN_PYTORCH = """
import json, statistics, sys, time, torch, transformers
torch.set_num_threads(1)
model, found = transformers.AutoModel.from_pretrained(sys.argv[1]).eval(), []
for batches in json.load(open(sys.argv[2])):
    batches, seconds = [{name: torch.tensor(ids) for name, ids in batch.items()} for batch in batches], []
    for _ in range(3):
        began = time.process_time()
        with torch.inference_mode():
            [model(**batch) for batch in batches]
        seconds.append((time.process_time() - began) / len(batches))
    found.append(statistics.median(seconds))
print(json.dumps(found))
"""


def batches_of(folder, text_file, size):
    tokenizer = Tokenizer.from_file(str(Path(folder, "tokenizer.json")))
    tokenizer.enable_padding()
    tokenizer.enable_truncation(128)
    lines = list(filter(str.strip, Path(text_file).read_text().splitlines()))[:TEXTS]
    fields = {"input_ids": "ids", "attention_mask": "attention_mask", "token_type_ids": "type_ids"}
    encoded = (tokenizer.encode_batch(lines[start : start + size]) for start in range(0, len(lines), size))
    return [
        {name: [getattr(row, field) for row in rows] for name, field in fields.items()} for rows in encoded
    ]


def compare(paths, folder, text_file):
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = 1
    sessions = {name: onnxruntime.InferenceSession(path, settings) for name, path in paths.items()}
    columns = []
    for size in (1, 32):
        batches, seconds, outputs = batches_of(folder, text_file, size), {name: [] for name in paths}, {}
        for _ in range(ROUNDS):
            for name, session in sessions.items():
                names = [each.name for each in session.get_inputs()]
                inputs = [{name: np.array(batch[name]) for name in names} for batch in batches]
                began = time.process_time()
                outputs[name] = [session.run(None, each)[0] for each in inputs]
                seconds[name].append((time.process_time() - began) / len(batches))
        columns.append({name: median(each) for name, each in seconds.items()})
    exact = next(iter(outputs.values()))[0][:, 0].ravel()
    for name, path in paths.items():
        likeness = np.corrcoef(exact, outputs[name][0][:, 0].ravel())[0, 1]
        print(
            line(name, [each[name] for each in columns]),
            f"{Path(path).stat().st_size / 1e6:6.1f} MB  r={likeness:.4f}",
        )


def line(name, seconds):
    return f"{name:<18} batch 1: {1e3 * seconds[0]:6.2f} ms  batch 32: {1e3 * seconds[1]:7.1f} ms"


def published_file(source, file):
    """`source` is a folder or a name on the hub."""
    return Path(source, file) if Path(source).is_dir() else hf_hub_download(source, file)


def published(folder, text_file, *, model=MODEL, onnx=PUBLISHED):
    """`onnx` holds somebody else's ONNX files of `model`."""
    exported, batches = folder / "export", folder / "batches"
    measure(*BERTSMITH, "export", checkpoint=model, export_dir=exported, quantize="int8")
    paths = {f"ours, {kind}": exported / file for kind, file in FILES.items()}
    paths |= {f"published, {kind}": published_file(onnx, file) for kind, file in FILES.items()}
    compare(paths, exported, text_file)
    batches.write_text(json.dumps([batches_of(exported, text_file, size) for size in (1, 32)]))
    print(line("PyTorch", json.loads(run_peer("transformers", "-c", IN_PYTORCH, model, batches))))


def export(_, folder, text_file):
    compare({kind: Path(folder, file) for kind, file in FILES.items()}, folder, text_file)


if __name__ == "__main__":
    run_named(__doc__, published, export)
