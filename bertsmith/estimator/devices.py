"""Finds the devices and hosts that a run has, and lets the hosts agree."""

import contextlib
import dataclasses
import functools
import json
import logging
import os
from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from bertsmith.errors import BertsmithError, Diverged, TrainingStopped, counted, import_extra
from bertsmith.estimator import rendezvous, slurm, stopping
from bertsmith.estimator.config import DeviceOptions
from bertsmith.formats.checkpoint import LOCAL_CPU
from bertsmith.machine.gpus import check_gpus, warn_if_newer_than_the_build

logger = logging.getLogger(__name__)
resolvers = tf.distribute.cluster_resolver
_Collective = tf.distribute.experimental.CommunicationImplementation
COLLECTIVES = {"GPU": _Collective.NCCL, "CPU": _Collective.AUTO}
_LOST_CONTACT = (tf.errors.UnavailableError, tf.errors.AbortedError, tf.errors.CancelledError)


@dataclasses.dataclass(frozen=True)
class Devices:
    """The replicas of a run, over all its processes, as one of those processes sees them."""

    strategy: tf.distribute.Strategy
    kind: str
    processes: int = 1
    index: int = 0  # This is the number of this process.
    remote_host: str | None = None  # This is the CPU beside the TPU, if that is on another machine.

    @property
    def is_chief(self) -> bool:
        return self.index == 0

    @property
    def is_accelerator(self) -> bool:
        return self.kind != "CPU"

    @property
    def is_gpu(self) -> bool:
        return self.kind == "GPU"

    @property
    def replicas(self) -> int:
        return self.strategy.num_replicas_in_sync

    def __str__(self) -> str:
        devices = counted(self.replicas, self.kind)
        return f"{devices} in {self.processes} processes" if self.processes > 1 else devices

    def total(self, *values: float) -> np.ndarray:
        """Sums each value over all replicas. No process returns until every one has called."""
        if self.processes == 1:
            return np.array(values, np.float32) * self.replicas
        return self._sum(tf.constant(values, tf.float32)).numpy()

    def any(self, condition: bool) -> bool:
        """Returns whether the condition holds in any process. Every process must call it."""
        return bool(self.total(float(condition))[0])

    def wait_for_all(self) -> None:
        self.total(0.0)

    def mean(self, value: float) -> float:
        return float(self.total(value)[0]) / self.replicas

    @contextlib.contextmanager
    def together(self) -> Iterator[None]:
        """Surrounds work that all processes do. Once it has ended, any of them may exit."""
        try:
            yield
        except (TrainingStopped, Diverged):  # These come from an all-reduce, so every process raises them.
            self._take_leave()
            raise
        except _LOST_CONTACT as error:
            if self.processes == 1:
                raise
            reason = type(error).__name__
            raise BertsmithError(
                f"Lost contact with another process of this run ({reason}). Start them all again with the "
                "same commands, and the run continues from its last checkpoint."
            ) from error
        self._take_leave()

    def _take_leave(self) -> None:
        """Ends the work with an all-reduce that carries nothing, and that may therefore fail.

        A process can finish an all-reduce, and exit, before another has received its share. Whoever gets
        through this last one knows that all have finished those before it.
        """
        with contextlib.suppress(*_LOST_CONTACT):
            self.wait_for_all()

    def in_this_process(self) -> contextlib.AbstractContextManager:
        """Keeps operations here. Once connected to a remote TPU, TensorFlow would run them on its host."""
        return tf.device(LOCAL_CPU) if self.remote_host else contextlib.nullcontext()

    @contextlib.contextmanager
    def computing(self, to_save_memory: str) -> Iterator[None]:
        """Surrounds work on the devices. `to_save_memory` is the advice if they run out of memory."""
        try:
            with tf.device(self.remote_host) if self.remote_host else contextlib.nullcontext():
                yield
        except tf.errors.ResourceExhaustedError as error:
            raise BertsmithError(f"The {self.kind} ran out of memory. {to_save_memory}") from error

    def sum_over_replicas(self, values: tf.Tensor) -> tf.Tensor:
        return self.strategy.reduce("SUM", self.strategy.run(tf.identity, (values,)), None)

    @functools.cached_property
    def _sum(self) -> Any:
        return tf.function(self.sum_over_replicas, autograph=False)


def connect(options: DeviceOptions) -> Devices:
    """Returns the run's devices. With several processes or a TPU, call it before any TensorFlow operation."""
    if options.use_tpu:
        address = options.tpu_name or options.master or os.environ.get("TPU_NAME") or "local"
        return connect_tpu(address, options.tpu_zone, options.gcp_project, options.num_tpu_cores)
    return connect_cpus_or_gpus()


@functools.cache  # Initialising a TPU again would wipe its memory.
def connect_tpu(address: str, zone: str | None, project: str | None, cores: int | None) -> Devices:
    if address != "local" and not address.startswith("grpc://"):
        import_extra("oauth2client", extra="tpu", purpose="Finding a TPU by its name")
    try:
        resolver = resolvers.TPUClusterResolver(tpu=address, zone=zone, project=project)
        tf.config.experimental_connect_to_cluster(resolver)
        topology = tf.tpu.experimental.initialize_tpu_system(resolver)
    except (tf.errors.OpError, ValueError, RuntimeError, ImportError) as error:
        raise BertsmithError(
            f"Cannot use the TPU {address!r}: {str(error).splitlines()[0]}\n"
            "Check `tpu_name`, and that tensorflow-tpu is installed."
        ) from error
    assignment = None
    if cores and cores < topology.num_tasks * topology.num_tpus_per_task:
        assignment = tf.tpu.experimental.DeviceAssignment.build(topology, num_replicas=cores)
    strategy = tf.distribute.TPUStrategy(resolver, experimental_device_assignment=assignment)
    if cores and cores > strategy.num_replicas_in_sync:
        logger.warning(f"{cores} cores were asked for, but this TPU has {strategy.num_replicas_in_sync}.")
    hosts = [cpu.name for cpu in tf.config.list_logical_devices("CPU") if "/job:localhost/" not in cpu.name]
    return Devices(strategy, "TPU core", remote_host=min(hosts, default=None))


@functools.cache  # A task takes its share of the node's GPUs only once.
def set_up_gpus() -> list[Any]:
    check_gpus()
    visible = tf.config.get_visible_devices("GPU")
    gpus = slurm.own_gpus(visible) if slurm.describes_the_cluster() else visible
    warn_if_newer_than_the_build(gpus)
    try:
        if gpus != visible:
            tf.config.set_visible_devices(gpus, "GPU")
        for gpu in gpus:
            tf.config.experimental.set_memory_growth(gpu, True)
    except (RuntimeError, ValueError):
        logger.debug("The program has already set its GPUs up.")
    return gpus


@functools.cache  # A process can join a cluster only once.
def connect_cpus_or_gpus() -> Devices:
    gpus = set_up_gpus()
    kind = "GPU" if gpus else "CPU"
    resolver = _cluster_from_environment(len(gpus))
    if not resolver:
        return _local(kind)
    cluster = resolver.cluster_spec().as_dict()
    chiefs = cluster.get("chief", [])
    addresses = [*chiefs, *cluster.get("worker", [])]
    index = resolver.task_id
    if resolver.task_type == "worker":
        index += len(chiefs)
    logger.info(f"This is process {index}, waiting for all {len(addresses)}.")
    # Left to choose, TensorFlow would pass the gradients round a ring over gRPC.
    communication = tf.distribute.experimental.CommunicationOptions(implementation=COLLECTIVES[kind])
    with rendezvous.all_present(addresses, index), stopping.keeping_handlers():
        strategy = tf.distribute.MultiWorkerMirroredStrategy(resolver, communication_options=communication)
    return Devices(strategy, kind, len(addresses), index)


def is_one_of_several() -> bool:
    """Returns whether the job has other processes. This takes no device."""
    return bool(_cluster_from_environment(0))


def in_one_process() -> Devices:
    """Returns this process's own devices, for work that shares nothing with a job's other tasks."""
    return _local("GPU" if set_up_gpus() else "CPU")


@functools.cache
def _local(kind: str) -> Devices:
    if len(local := tf.config.list_logical_devices(kind)) > 1:
        return Devices(tf.distribute.MirroredStrategy([device.name for device in local]), kind)
    return Devices(tf.distribute.get_strategy(), kind)


def _cluster_from_environment(gpus: int) -> Any:
    """Returns the resolver of the cluster that TF_CONFIG or Slurm describes, or None for a lone process."""
    if os.environ.get("TF_CONFIG"):
        return _cluster_from_tf_config(os.environ["TF_CONFIG"])
    if not slurm.describes_the_cluster():
        return None
    addresses, index = slurm.addresses_and_index()
    cluster = tf.train.ClusterSpec({"worker": addresses})
    return resolvers.SimpleClusterResolver(
        cluster, task_type="worker", task_id=index, num_accelerators={"GPU": gpus}, rpc_layer="grpc"
    )


def _cluster_from_tf_config(text: str) -> Any:
    try:
        described = json.loads(text)
        cluster = described.get("cluster", {})
        if sum(map(len, cluster.values())) < 2:
            return None
        # This raises if the task is not one of the cluster's.
        cluster[described["task"]["type"]][int(described["task"]["index"])]
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise BertsmithError(
            f"TF_CONFIG is not valid ({error!r}). It must look like "
            '{"cluster": {"worker": ["a:2222", "b:2222"]}, "task": {"type": "worker", "index": 0}}.'
        ) from None
    other_jobs = sorted(cluster.keys() - {"chief", "worker"})
    if other_jobs:
        raise BertsmithError(f'TF_CONFIG has the job "{other_jobs[0]}". Use only "chief" and "worker".')
    return resolvers.TFConfigClusterResolver()
