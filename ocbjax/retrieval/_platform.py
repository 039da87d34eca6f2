"""One search in two forms: tiles that stay in a CPU's cache, or few and large kernels for a GPU."""

import functools
from collections.abc import Callable
from typing import TypeVar

from jax import lax

Result = TypeVar("Result")

QUERIES_AT_ONCE = 128
ITEMS_AT_ONCE = 32_768
_GPU_SCORES_AT_ONCE = 2**27
_MOST_GPU_QUERIES = 4096


def by_platform(function: Callable[[bool], Result]) -> Result:
    """`function(gpu)`. The choice is made when lowering, so one program exports for every platform."""
    on_gpu = functools.partial(function, True)
    return lax.platform_dependent(cuda=on_gpu, rocm=on_gpu, default=functools.partial(function, False))


def queries_at_once(scores_per_query: int, gpu: bool) -> int:
    fitting = min(_GPU_SCORES_AT_ONCE // scores_per_query, _MOST_GPU_QUERIES) if gpu else 0
    return max(fitting // QUERIES_AT_ONCE, 1) * QUERIES_AT_ONCE


def items_at_once(queries: int, gpu: bool) -> int:
    return max(_GPU_SCORES_AT_ONCE // max(queries, 1), ITEMS_AT_ONCE) if gpu else ITEMS_AT_ONCE
