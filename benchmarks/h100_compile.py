"""The second half of h100.py. It compiles one file of StableHLO with the XLA of JAX's CUDA plugin.

A compiler without a device is reached only through private names, so tests/peers/cuda.txt pins the versions.
"""

import collections
import os
import re
import sys
from pathlib import Path

# XLA chooses its kernels by these properties of an H100 with 80 GB.
PROPERTIES = {
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "device_memory_size": 84_942_979_072,
    "memory_bandwidth": 3_352_320_000_000,
    "l2_cache_size": 50 << 20,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 1 << 16,
    "registers_per_core_limit": 1 << 16,
    "shared_memory_per_block": 48 << 10,
    "shared_memory_per_block_optin": 227 << 10,
    "shared_memory_per_core": 228 << 10,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "cuda_compute_capability": "{major: 9 feature_extension: ACCELERATED_FEATURES}",
}
DEVICE = " ".join(f"{name}: {value}" for name, value in PROPERTIES.items())
TARGET = (
    f'platform_name: "CUDA" device_description_str: "NVIDIA H100 80GB HBM3" gpu_device_info {{{DEVICE}}} '
    "dnn_version_info {major: 9 minor: 10}"
)
LAUNCH = re.compile(r" (fusion|custom-call|copy|sort)\(")
LOOP = re.compile(r' while\(.*body=%?([\w.-]+)(?:.*"known_trip_count":\{"n":"(\d+)")?')


def compile_for_h100(stablehlo):
    # JAX must start no backend but the CPU's, and look for no TPU.
    os.environ["JAX_PLATFORMS"] = "cpu"
    os.environ["TPU_SKIP_MDS_QUERY"] = "1"
    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"
    import jax._src.compiler
    import jax._src.interpreters.mlir
    import jax._src.lib
    import jax._src.xla_bridge

    internals = jax._src
    internals.xla_bridge._discover_and_register_pjrt_plugins()
    describe_gpu = internals.xla_bridge._topology_factories["cuda"]
    (gpu,) = describe_gpu("", topology="1x1x1", target_config=TARGET)._make_compile_only_devices()
    options = internals.compiler.get_compile_options(num_replicas=1, num_partitions=1)
    with internals.interpreters.mlir.make_ir_context():
        module = internals.interpreters.mlir.ir.Module.parse(stablehlo)
        return gpu.client.compile(module, internals.lib.xla_client.DeviceList((gpu,)), options)


def count(program):
    """Returns the kernels that one run launches, and the loops whose end the host has to ask the GPU for."""
    lines_of = collections.defaultdict(list)
    name = None
    for line in program.splitlines():
        header = re.match(r"(ENTRY )?%?([\w.-]+) .*\{$", line)
        if header:
            name = "ENTRY" if header[1] else header[2]
        lines_of[name].append(line)

    def launches(computation):
        total = 0
        for line in lines_of[computation]:
            loop = LOOP.search(line)
            total += launches(loop[1]) * int(loop[2] or 1) if loop else bool(LAUNCH.search(line))
        return total

    return launches("ENTRY"), sum(not trips for _, trips in LOOP.findall(program))


if __name__ == "__main__":
    executable = compile_for_h100(Path(sys.argv[1]).read_text())
    kernels, open_loops = count(executable.hlo_modules()[0].to_string())
    gigabytes = executable.get_compiled_memory_stats().temp_size_in_bytes / 1e9
    print(f"{kernels:6,} kernels{gigabytes:7.2f} GB of temporary memory, {open_loops} loops that wait")
