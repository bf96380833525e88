"""`tf.estimator.RunConfig`, for one process."""

import copy
import dataclasses
import json
import os
from typing import Any

import tensorflow as tf

from bertsmith.errors import BertsmithError

USE_OURS = "port the script to bertsmith.estimator, as docs/porting.md shows"
_NOT_GIVEN: Any = object()


@dataclasses.dataclass
class RunConfig:
    model_dir: str | None = None
    tf_random_seed: int | None = None
    save_summary_steps: int | None = 100
    save_checkpoints_steps: int | None = _NOT_GIVEN
    save_checkpoints_secs: float | None = _NOT_GIVEN
    session_config: Any = None
    keep_checkpoint_max: int | None = 5
    keep_checkpoint_every_n_hours: float = 10000
    log_step_count_steps: int | None = 100
    train_distribute: Any = None
    device_fn: Any = None
    protocol: str | None = None
    eval_distribute: Any = None
    experimental_distribute: Any = None
    experimental_max_worker_delay_secs: int | None = None
    session_creation_timeout_secs: int = 7200

    master = evaluation_master = ""
    is_chief = True
    task_type = "worker"
    task_id = 0
    num_worker_replicas = 1
    num_ps_replicas = 0
    cluster_spec = tf.train.ClusterSpec({})
    global_id_in_cluster = 0
    service = None

    def __post_init__(self) -> None:
        # Giving None for either turns checkpoints off, and giving neither saves every ten minutes.
        if self.save_checkpoints_secs is _NOT_GIVEN:
            self.save_checkpoints_secs = 600 if self.save_checkpoints_steps is _NOT_GIVEN else None
        if self.save_checkpoints_steps is _NOT_GIVEN:
            self.save_checkpoints_steps = None
        if self.save_checkpoints_steps and self.save_checkpoints_secs:
            raise BertsmithError("Give RunConfig save_checkpoints_steps or save_checkpoints_secs, not both.")
        for name in ("train_distribute", "eval_distribute", "experimental_distribute"):
            if getattr(self, name) is not None:
                raise BertsmithError(f"Old scripts run on one device. Leave out {name}, or {USE_OURS}.")
        cluster = json.loads(os.environ.get("TF_CONFIG") or "{}").get("cluster", {})
        if sum(map(len, cluster.values())) > 1:
            raise BertsmithError(f"Old scripts run in one process. Unset TF_CONFIG, or {USE_OURS}.")

    def replace(self, **changes: Any) -> "RunConfig":
        if unknown := changes.keys() - vars(self).keys():
            raise BertsmithError(f"RunConfig has no {min(unknown)}. It has {', '.join(vars(self))}.")
        timing = dict.fromkeys(("save_checkpoints_steps", "save_checkpoints_secs"))
        changed = copy.copy(self)
        vars(changed).update(timing | changes if any(map(changes.get, timing)) else changes)
        changed.__post_init__()
        return changed
