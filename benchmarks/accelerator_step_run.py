"""The second half of accelerator_step.py. It needs JAX, PyTorch and transformers, and not bertsmith."""

import argparse
import json
import os
import re
import time
import zlib
from pathlib import Path
from statistics import median

import numpy as np

TOLERANCES = {"float32": 2e-3, "bfloat16": 2e-2}  # Relative. A GPU's float32 products are TF32.


def first_value(name, shape):
    """Both halves draw the same weights, which would be too large to carry from one machine to the other."""
    if name == "global_step" or name.endswith(("adam_m", "adam_v")):
        return np.zeros(shape, np.int64 if name == "global_step" else np.float32)
    noise = np.random.default_rng(zlib.crc32(name.encode())).standard_normal(shape, np.float32)
    return 0.02 * noise + np.float32(name.endswith("gamma"))


def seconds_per_call(call, seconds):
    """`call` waits for its result. Two calls warm it up."""
    times = []
    while len(times) < 5 or sum(times[2:]) < seconds:
        began = time.perf_counter()
        call()
        times.append(time.perf_counter() - began)
    return median(times[2:])


def time_ours(folder, case, batch, seconds):
    import jax
    from jax.extend.backend import get_backend

    backend, program = get_backend(), (folder / f"{case['name']}.mlir").read_text()
    executable = backend.compile_and_load(program, backend.devices()[:1])
    columns = list(map(jax.device_put, batch.values()))
    state = [jax.device_put(first_value(name, shape)) for name, shape in case["state"].items()]

    def step():
        loss, *state[:] = executable.execute([*columns, *state])
        jax.block_until_ready(state)
        return float(loss)

    losses = [step(), step()]
    np.testing.assert_allclose(losses, case["losses"], rtol=TOLERANCES[case["precision"]])
    return seconds_per_call(step, seconds), np.abs(np.subtract(losses, case["losses"])).max()


def time_transformers(config, case, batch, device, seconds):
    """A bare, compiled loop with fused attention and AdamW, and logits at the masked positions only."""
    import torch
    import transformers
    from training_transformers import loss_of

    model = transformers.BertForPreTraining(transformers.BertConfig(**config)).to(device).train()
    optimizer = torch.optim.AdamW(model.parameters(), 1e-4, fused=True)
    forward = torch.compile(loss_of)
    tensors = {name: torch.tensor(values).long().to(device) for name, values in batch.items()}

    def step():
        with torch.autocast(device, torch.bfloat16, enabled=case["precision"] == "bfloat16"):
            loss = forward(model, tensors)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        optimizer.zero_grad()
        return next(model.parameters())[0, 0].item()

    return seconds_per_call(step, seconds)


def matrix_rate(precision, device, seconds):
    import torch

    size = 8192 if device == "cuda" else 1024
    matrix = torch.randn(size, size, dtype=getattr(torch, precision), device=device)
    return 2 * size**3 / seconds_per_call(lambda: (matrix @ matrix)[0, 0].item(), seconds)


def main(folder, pattern, seconds):
    os.environ.setdefault("XLA_PYTHON_CLIENT_ALLOCATOR", "platform")  # So that PyTorch has memory left.
    import jax
    import torch

    jax.config.update("jax_enable_x64", True)  # For the step counter.
    torch.backends.cuda.matmul.allow_tf32 = True  # As XLA does.
    device = "cuda" if jax.default_backend() == "gpu" else "cpu"
    described = json.loads((folder / "cases.json").read_text())
    print(f"The step alone, on {jax.devices()[0].device_kind}")
    for case in (case for case in described["cases"] if re.search(pattern, case["name"])):
        batch = dict(np.load(folder / f"{case['name']}.npz"))
        ours, error = time_ours(folder, case, batch, seconds)
        theirs = time_transformers(described["config"], case, batch, device, seconds)
        rows = len(batch["input_ids"])
        share = case["operations"] / ours / matrix_rate(case["precision"], device, seconds)
        print(
            f"{case['name']:13} batch {rows}: {rows / ours:,.2f} seq/s, {share:.0%} of the matrix rate, "
            f"{theirs / ours:.2f}x transformers. The loss is within {error:.0e} of TensorFlow's.",
            flush=True,
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("pattern", nargs="?", default="", help="a part of the names of the cases to run")
    parser.add_argument("--seconds", type=float, default=10, help="how long to time each program")
    main(**vars(parser.parse_args()))
