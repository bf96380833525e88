"""`python in_estimator.py FOLDER STEPS` runs our `model_fn` and `input_fn` under the real tf.estimator."""

import dataclasses
import json
import sys
from pathlib import Path

import tensorflow as tf

sys.path.append(str(Path(__file__).parents[2]))  # That environment does not have bertsmith installed.

from bertsmith import estimator, modeling, pretraining

FIXTURES = Path(__file__).parents[1] / "fixtures"
CONFIG = dataclasses.replace(
    modeling.BertConfig.from_json_file(FIXTURES / "training/bert_config.json"),
    hidden_dropout_prob=0.0,
    attention_probs_dropout_prob=0.0,
)
MODEL_FN = pretraining.model_fn_builder(CONFIG, str(FIXTURES / "training/start"), 2e-3, 9, 2)


def train(model, last_step):
    """Takes either kind of Estimator. The real one does not tell `input_fn` where it resumes."""
    records = [FIXTURES / "data/original.tfrecord"]
    training, whole = (pretraining.input_fn_builder(records, None, None, each) for each in (True, False))
    start_step = int((model.latest_checkpoint() or "-0").rpartition("-")[2])
    model.train(lambda: training({"batch_size": 8, "start_step": start_step}), max_steps=last_step)
    metrics = model.evaluate(lambda: whole({"batch_size": 8}))
    return {
        "metrics": {name: float(value) for name, value in metrics.items() if name != "loss"},
        "predictions": [p["masked_lm_ids"].tolist() for p in model.predict(lambda: whole({"batch_size": 8}))],
    }


if __name__ == "__main__":
    real = tf.estimator.Estimator(estimator.as_tf_model_fn(MODEL_FN), sys.argv[1])
    print(json.dumps(train(real, int(sys.argv[2]))))
