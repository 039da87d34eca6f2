"""Timing, memory and printing, shared by the benchmarks."""

import importlib.metadata
import os
import platform
import re
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np

Result = TypeVar("Result")


def timed(function: Callable[..., Result], *arguments: Any, **options: Any) -> tuple[Result, float]:
    """The result, and the seconds until it was ready on the device."""
    started = time.perf_counter()
    result = jax.block_until_ready(function(*arguments, **options))
    return result, time.perf_counter() - started


def seconds_per_step(run: Callable[[int], Any], seconds: float) -> tuple[float, float]:
    """Seconds for one of the steps of `run(steps)`, and to compile it.

    The first is the median of three warm runs of about `seconds`, each with the set-up of its call.
    """

    def time_of(steps: int) -> float:
        return timed(run, steps)[1]

    compiling, steps = time_of(1) - time_of(1), 2
    while (taken := time_of(steps)) < seconds / 2:
        steps *= 2
    return float(np.median([taken, time_of(steps), time_of(steps)])) / steps, compiling


def device_bytes(compiled: jax.stages.Compiled) -> int:
    """What a program holds at its peak, by the compiler's count: arguments, results and scratch."""
    sizes = compiled.memory_analysis()
    return sizes.argument_size_in_bytes + sizes.output_size_in_bytes + sizes.temp_size_in_bytes


def host_peak(function: Callable[[], Result]) -> tuple[Result, int | None]:
    """The result, and the most bytes resident in this process meanwhile; None if the system cannot tell."""
    try:
        Path("/proc/self/clear_refs").write_text("5")  # forgets the earlier peak
    except OSError:
        return function(), None
    result = function()
    peak = re.search(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())
    return result, 1024 * int(peak[1]) if peak else None


def machine() -> dict[str, Any]:
    """The hardware and the versions that figures come from."""
    device, cpuinfo = jax.devices()[0], Path("/proc/cpuinfo")
    processor = re.search(r"model name\s*: (.+)", cpuinfo.read_text() if cpuinfo.exists() else "")
    packages = ("ocbjax", "jax", "jaxlib", "flax", "optax", "numpy")
    return {
        "hardware": {
            "backend": device.platform,
            "device": device.device_kind,
            "devices": jax.device_count(),
            "processor": processor[1] if processor else platform.machine(),
            "cores": os.cpu_count(),
        },
        "versions": {
            "python": platform.python_version(),
            "backend": " ".join(device.client.platform_version.split()),
            **{name: importlib.metadata.version(name) for name in packages},
        },
    }


def header(*columns: str) -> None:
    """Start a Markdown table, under the hardware that its figures come from."""
    device = jax.devices()[0].device_kind
    print(f"\n{device}, {os.cpu_count()} cores, Python {platform.python_version()}, JAX {jax.__version__}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
