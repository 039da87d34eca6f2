import gc
import os

# Workers fill the cores already, so idle threads would only spin. NumPy reads this when it is imported.
os.environ.setdefault("OMP_NUM_THREADS", "1")

import jax
import pytest
from hypothesis import settings

# Most of the suite's time is compilation. With XLA_FLAGS set, even to nothing, it compiles as for users.
if "XLA_FLAGS" not in os.environ:
    os.environ["XLA_FLAGS"] = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
    os.environ["XLA_FLAGS"] += " --xla_gpu_autotune_level=0 --xla_cpu_parallel_codegen_split_count=1"
    if jax.__version_info__ < (0, 11):  # later versions abort on this flag
        os.environ["XLA_FLAGS"] += " --xla_cpu_use_fusion_emitters=false"
# Workers share a GPU, and each would reserve three quarters of its memory.
os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")

gc.set_threshold(20_000)  # importing and tracing make many objects that live long

jax.config.update("jax_num_cpu_devices", 4)
jax.config.update("jax_numpy_rank_promotion", "raise")
# Warnings are errors, so a table of embeddings that becomes a compiled constant fails its test.
jax.config.update("jax_captured_constants_warn_bytes", 100_000)

settings.register_profile("quick", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("quick")


def pytest_configure(config):
    """Workers and later runs share compiled programs, which JAX keeps apart by its version and XLA_FLAGS."""
    if not jax.config.jax_compilation_cache_dir and hasattr(config, "cache"):
        folder = config.cache.mkdir("jax")
        jax.config.update("jax_compilation_cache_dir", str(folder))
        if not hasattr(config, "workerinput"):  # before the workers start
            _empty_if_large(folder)
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    # One worker may read an entry that another is still writing. JAX then compiles the program itself.
    config.addinivalue_line("filterwarnings", "ignore:Error reading persistent compilation cache entry")


def pytest_collection_finish():
    """The garbage collector need not look through every import each time."""
    gc.freeze()


def _empty_if_large(folder):
    """JAX's own limit lists the whole folder, under a lock, at every write."""
    entries = list(folder.iterdir())
    if sum(entry.stat().st_size for entry in entries) > 2**30:
        for entry in entries:
            entry.unlink(missing_ok=True)


@pytest.fixture(scope="module", autouse=True)
def _forget_compiled_programs():
    """Kept for the whole suite, they take gigabytes and most of the memory maps that Linux allows."""
    yield
    jax.clear_caches()


@pytest.fixture(scope="session")
def mesh():
    """Four simulated devices."""
    return jax.sharding.Mesh(jax.devices("cpu"), "d")


@pytest.fixture
def indexes_of_a_cpu(monkeypatch):
    """An accelerator would scan every catalogue that is small enough for a test."""
    monkeypatch.setattr(jax, "default_backend", lambda: "cpu")


@pytest.fixture
def compilations():
    """The names of the programs compiled during the test, or loaded from the cache in place of that."""
    names = []

    def record(event, duration, **details):
        if event.endswith("backend_compile_duration"):
            names.append(details.get("fun_name"))

    jax.monitoring.register_event_duration_secs_listener(record)
    yield names
    jax.monitoring.unregister_event_duration_listener(record)
