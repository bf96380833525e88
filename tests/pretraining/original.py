"""In the original's environment, `python original.py CONFIG RECORDS FOLDER [RATE]` writes what tests expect.

FOLDER gets `start`, a checkpoint with random weights; `eval_results.txt`, the original's evaluation of it;
and `end`, the weights after 20 steps over the records in their order. tests/fixtures/training holds these.
"""

import itertools
import os
import shutil
import subprocess
import sys
import tempfile

import numpy as np
import tensorflow as tf
from bert import modeling, optimization, run_pretraining

config_file, records, folder, *given = sys.argv[1:]
STEPS, WARMUP_STEPS, LEARNING_RATE, BATCH_SIZE = 20, 4, float(given[0]) if given else 2e-3, 8
config = modeling.BertConfig.from_json_file(config_file)
examples = [tf.train.Example.FromString(r).features.feature for r in tf.io.tf_record_iterator(records)]
columns = {
    name: np.array([e[name].int64_list.value or e[name].float_list.value for e in examples])
    for name in examples[0]
}
inputs = {
    name: tf.placeholder(tf.float32 if "weights" in name else tf.int32, [BATCH_SIZE, column.shape[1]])
    for name, column in columns.items()
}

tf.set_random_seed(1)
model = modeling.BertModel(config, False, inputs["input_ids"], inputs["input_mask"], inputs["segment_ids"])
masked_lm_loss, _, _ = run_pretraining.get_masked_lm_output(
    config,
    model.get_sequence_output(),
    model.get_embedding_table(),
    *(inputs["masked_lm_" + name] for name in ("positions", "ids", "weights")),
)
pair_loss, _, _ = run_pretraining.get_next_sentence_output(
    config, model.get_pooled_output(), inputs["next_sentence_labels"]
)
weights = tf.trainable_variables()

# The original's create_optimizer makes the update, but its rate is fed, because its step counter races.
optimizers = []
build_optimizer = optimization.AdamWeightDecayOptimizer.__init__
optimization.AdamWeightDecayOptimizer.__init__ = lambda self, **arguments: (
    optimizers.append(self) or build_optimizer(self, **arguments)
)
update = optimization.create_optimizer(masked_lm_loss + pair_loss, LEARNING_RATE, STEPS, WARMUP_STEPS, False)
rate = optimizers[0].learning_rate

with tf.Session() as session:
    session.run(tf.global_variables_initializer())
    # Biases of zero and gains of one would hide mistakes.
    session.run([weight.assign_add(tf.random_normal(weight.shape, 0, 0.02)) for weight in weights])
    saver = tf.train.Saver(weights)
    saver.save(session, os.path.join(folder, "start"), write_meta_graph=False, write_state=False)
    rows = itertools.cycle(range(len(examples)))
    for step in range(STEPS):
        batch = list(itertools.islice(rows, BATCH_SIZE))
        scheduled = session.run(rate, {tf.train.get_global_step(): step})
        session.run(update, {rate: scheduled, **{inputs[name]: columns[name][batch] for name in inputs}})
    saver.save(session, os.path.join(folder, "end"), write_meta_graph=False, write_state=False)

with tempfile.TemporaryDirectory() as output_dir:
    flags = {
        "bert_config_file": config_file,
        "input_file": records,
        "output_dir": output_dir,
        "init_checkpoint": os.path.join(folder, "start"),
        "max_seq_length": columns["input_ids"].shape[1],
        "max_predictions_per_seq": columns["masked_lm_ids"].shape[1],
        "do_eval": True,
        "max_eval_steps": 3,
    }
    words = [f"--{name}={value}" for name, value in flags.items()]
    subprocess.run([sys.executable, "-m", "bert.run_pretraining", *words], check=True)
    shutil.copy(os.path.join(output_dir, "eval_results.txt"), folder)
