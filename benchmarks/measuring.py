"""Timing and printing, shared by the benchmarks."""

import os
import platform
import time
from collections.abc import Callable
from typing import Any, TypeVar

import jax

Result = TypeVar("Result")


def timed(function: Callable[..., Result], *arguments: Any, **options: Any) -> tuple[Result, float]:
    """The result, and the seconds until it was ready on the device."""
    started = time.perf_counter()
    result = jax.block_until_ready(function(*arguments, **options))
    return result, time.perf_counter() - started


def header(*columns: str) -> None:
    """Start a Markdown table, under the hardware that its figures come from."""
    device = jax.devices()[0].device_kind
    print(f"\n{device}, {os.cpu_count()} cores, Python {platform.python_version()}, JAX {jax.__version__}\n")
    row(*columns)
    row(*["---"] * len(columns))


def row(*cells: object) -> None:
    print("|", " | ".join(map(str, cells)), "|", flush=True)
