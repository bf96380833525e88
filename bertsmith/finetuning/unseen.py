"""The names of the metrics that a score gains if the model was trained on some of its examples."""

SEEN_EXAMPLES = "eval_seen_examples"  # This is the number of those examples.
UNSEEN_SUFFIX = "_unseen"  # A metric with this suffix is computed without them.


def is_about_seen_examples(metric: str) -> bool:
    return metric == SEEN_EXAMPLES or metric.endswith(UNSEEN_SUFFIX)
