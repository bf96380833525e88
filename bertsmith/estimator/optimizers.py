"""Optimizers as plain descriptions of an update, which the Estimator or the bridge carries out."""

import abc
import dataclasses
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, ClassVar

import tensorflow as tf

from bertsmith.errors import BertsmithError
from bertsmith.estimator.schedules import LinearSchedule

v1 = tf.compat.v1


@dataclasses.dataclass(frozen=True)
class Optimizer(abc.ABC):
    """A rule for updating one weight.

    `learning_rate` is a number or a function of the step. In a plain graph it may be a tensor.
    """

    # Each trainable weight gets a variable of its shape for each of these, named WEIGHT/SLOT, at first zero.
    SLOTS: ClassVar[tuple[str, ...]] = ()

    learning_rate: Any

    @abc.abstractmethod
    def updated(
        self, name: str, gradient: tf.Tensor, step: tf.Tensor, weight: tf.Tensor, *slots: tf.Tensor
    ) -> tuple[tf.Tensor, ...]:
        """Returns the next values of a weight and its slots, after `step` earlier updates."""

    def slots_of(self, weight_name: str) -> list[str]:
        return [f"{weight_name}/{slot}" for slot in self.SLOTS]

    def rate(self, step: tf.Tensor) -> tf.Tensor:
        rate = self.learning_rate(step) if callable(self.learning_rate) else self.learning_rate
        return tf.cast(rate, tf.float32)

    def at(self, step: tf.Tensor) -> "Optimizer":
        """Returns a copy with that step's rate, so that the schedule is not traced again for each weight."""
        rate = self.learning_rate
        return dataclasses.replace(self, learning_rate=rate(step)) if callable(rate) else self

    def minimize(
        self, loss: tf.Tensor, *, max_gradient_norm: float = 0.0, frozen: Iterable[str] = ()
    ) -> "Update":
        """Returns a `train_op` for an `EstimatorSpec`. A norm of 0 means no clipping."""
        return Update(loss, self, max_gradient_norm, tuple(frozen))

    def apply_gradients(
        self, grads_and_vars: Iterable[tuple[Any, Any]], global_step: Any = None, name: str | None = None
    ) -> tf.Operation:
        """Returns an op for a plain graph.

        As in the original, it leaves the step for the caller to advance.
        """
        step = v1.train.get_or_create_global_step() if global_step is None else global_step
        assignments = []
        for gradient, weight in grads_and_vars:
            if gradient is not None:
                slots = self.slot_variables(weight)
                values = self.updated(weight.op.name, tf.convert_to_tensor(gradient), step, weight, *slots)
                with tf.control_dependencies(values):
                    assignments += [
                        old.assign(new) for old, new in zip((weight, *slots), values, strict=True)
                    ]
        return tf.group(assignments, name=name)

    def slot_variables(self, weight: tf.Variable) -> list[tf.Variable]:
        with v1.variable_scope(weight.op.name, reuse=v1.AUTO_REUSE):
            return [
                v1.get_variable(s, weight.shape, tf.float32, tf.zeros, trainable=False) for s in self.SLOTS
            ]


@dataclasses.dataclass(frozen=True)
class MomentumOptimizer(Optimizer):
    """An optimizer that `create_optimizer` can make, because it takes these settings.

    A new one subclasses this, names its `SLOTS`, implements `updated`, and is listed in `OPTIMIZERS`.
    """

    weight_decay_rate: float = 0.0
    beta_1: float = 0.9
    beta_2: float = 0.999
    epsilon: float = 1e-6
    exclude_from_weight_decay: Sequence[str] | None = None

    def decays(self, weight_name: str) -> bool:
        return not any(re.search(pattern, weight_name) for pattern in self.exclude_from_weight_decay or ())


@dataclasses.dataclass(frozen=True)
class AdamWeightDecayOptimizer(MomentumOptimizer):
    """The original's Adam: decoupled weight decay, and no bias correction."""

    SLOTS = ("adam_m", "adam_v")

    name: str = dataclasses.field(default="AdamWeightDecayOptimizer", repr=False)

    def updated(
        self, name: str, gradient: tf.Tensor, step: tf.Tensor, weight: tf.Tensor, *slots: tf.Tensor
    ) -> tuple[tf.Tensor, ...]:
        m, v = slots
        m = self.beta_1 * m + (1 - self.beta_1) * gradient
        v = self.beta_2 * v + (1 - self.beta_2) * tf.square(gradient)
        change = self._direction(name, gradient, m, v, step)
        if self.decays(name):
            change = self._rescaled(change + self.weight_decay_rate * weight, weight)
        return weight - self.rate(step) * change, m, v

    def _direction(self, name: str, gradient: tf.Tensor, m: tf.Tensor, v: tf.Tensor, step: tf.Tensor) -> Any:
        return m / (tf.sqrt(v) + self.epsilon)

    def _rescaled(self, change: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
        return change


class AdamW(AdamWeightDecayOptimizer):
    """Adam with decoupled weight decay and bias correction (Loshchilov and Hutter, 2019)."""

    def _direction(self, name: str, gradient: tf.Tensor, m: tf.Tensor, v: tf.Tensor, step: tf.Tensor) -> Any:
        count = tf.cast(step + 1, tf.float32)
        m = m * (1 / (1 - self.beta_1**count))
        v = v * (1 / (1 - self.beta_2**count))
        return super()._direction(name, gradient, m, v, step)


class Lamb(AdamW):
    """AdamW whose change to a decayed weight is in proportion to that weight's norm (You et al., 2020)."""

    def _rescaled(self, change: tf.Tensor, weight: tf.Tensor) -> tf.Tensor:
        weight_norm = tf.norm(weight)
        change_norm = tf.norm(change)
        return change * tf.where((weight_norm > 0) & (change_norm > 0), weight_norm / change_norm, 1.0)


class Muon(AdamW):
    """Moves a dense layer's kernel equally far in all directions of its momentum, and the rest as AdamW."""

    def _direction(self, name: str, gradient: tf.Tensor, m: tf.Tensor, v: tf.Tensor, step: tf.Tensor) -> Any:
        if not name.endswith("/kernel") or len(m.shape) != 2:
            return super()._direction(name, gradient, m, v, step)
        ahead = self.beta_1 * m + (1 - self.beta_1) * gradient  # This is Nesterov's momentum.
        # Adam's changes have a root mean square of about 0.2, so one learning rate suits both.
        return 0.2 * max(m.shape) ** 0.5 * orthogonalized(ahead)


def orthogonalized(matrix: tf.Tensor) -> tf.Tensor:
    """Keeps the singular vectors, and takes the singular values to about 1 by Newton-Schulz iteration."""
    if matrix.shape[0] > matrix.shape[1]:
        return tf.transpose(orthogonalized(tf.transpose(matrix)))
    matrix /= tf.norm(matrix) + 1e-12
    for _ in range(5):
        gram = tf.matmul(matrix, matrix, transpose_b=True)
        matrix = 3.4445 * matrix + (-4.775 * gram + 2.0315 * gram @ gram) @ matrix
    return matrix


OPTIMIZERS: dict[str, type[MomentumOptimizer]] = {
    "bert_adam": AdamWeightDecayOptimizer,
    "adamw": AdamW,
    "lamb": Lamb,
    "muon": Muon,
}


@dataclasses.dataclass(frozen=True)
class Update:
    """One step: lower `loss` with `optimizer`, after clipping the gradients' global norm."""

    loss: tf.Tensor
    optimizer: Optimizer
    max_gradient_norm: float
    # Weights whose names begin with one of these are not trained.
    # They keep their slots, so that a run can thaw them.
    frozen: tuple[str, ...] = ()

    def changes(self, weight_name: str) -> bool:
        return not weight_name.startswith(self.frozen)

    def clipping_factor(self, gradient_norm: tf.Tensor) -> tf.Tensor:
        return tf.minimum(self.max_gradient_norm / gradient_norm, 1.0) if self.max_gradient_norm else 1.0


def create_optimizer(
    loss: tf.Tensor,
    init_lr: float | Callable[[tf.Tensor], tf.Tensor],
    num_train_steps: int,
    num_warmup_steps: int | None,
    use_tpu: bool = False,
    *,
    optimizer: str = "bert_adam",
    weight_decay_rate: float = 0.01,
    beta_1: float = 0.9,
    beta_2: float = 0.999,
    epsilon: float = 1e-6,
    max_gradient_norm: float = 1.0,
    frozen: Iterable[str] = (),
) -> Update:
    """Returns a `train_op`, by default the original's. A function as `init_lr` replaces its schedule.

    Weights whose names begin with one of `frozen` are not trained. `use_tpu` has no effect: the Estimator
    sums gradients over replicas on any device.
    """
    if optimizer not in OPTIMIZERS:
        raise BertsmithError(f"There is no optimizer {optimizer!r}. Choose one of {', '.join(OPTIMIZERS)}.")
    rate = init_lr if callable(init_lr) else LinearSchedule(init_lr, num_train_steps, num_warmup_steps or 0)
    chosen = OPTIMIZERS[optimizer](
        learning_rate=rate,
        weight_decay_rate=weight_decay_rate,
        beta_1=beta_1,
        beta_2=beta_2,
        epsilon=epsilon,
        exclude_from_weight_decay=("LayerNorm", "layer_norm", "bias"),
    )
    return chosen.minimize(loss, max_gradient_norm=max_gradient_norm, frozen=frozen)
