import os
import signal
from pathlib import Path

import jax
import numpy as np
import pytest

from nonconvex_jax.backends.native import machine


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="also run the cases that are left out for time")


def pytest_collection_modifyitems(config, items):
    if not config.getoption("thorough"):
        config.hook.pytest_deselected(items=list(filter(is_only_thorough, items)))
        items[:] = [item for item in items if not is_only_thorough(item)]


def is_only_thorough(item):
    """The cases of a marked test, but for those that the mark names; and float64 above the backends."""
    case, mark = item.name.partition("[")[2].removesuffix("]"), item.get_closest_marker("thorough")
    if mark:
        return case not in mark.kwargs.get("but", ())
    return (
        "dtype" in getattr(item, "fixturenames", ())
        and "float64" in case
        and "backends" not in item.path.parts
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_protocol(item):
    """Most of a test's time is the compiler's, so it optimizes only where a test is marked `as_shipped`."""
    is_quick = not item.get_closest_marker("as_shipped") or is_second_case(item)
    os.environ["JAX_DISABLE_MOST_OPTIMIZATIONS"] = str(is_quick)  # For child processes.
    jax.config.update("jax_disable_most_optimizations", is_quick)
    # Unlike that flag, this one keeps the two kinds of program apart in JAX's caches.
    jax.config.update("jax_optimization_level", "O0" if is_quick else "UNKNOWN")
    return (yield)


def is_second_case(item):
    has_two = "a_backend_for_each_case" in getattr(item, "fixturenames", ())
    return has_two and any(word in item.name.partition("[")[2] for word in ("float64", "sphere"))


@pytest.fixture(params=["float32", "float64"])
def dtype(request):
    """Runs a test in both float widths."""
    with jax.enable_x64(request.param == "float64"):
        yield np.dtype(request.param)


@pytest.fixture
def float64():
    with jax.enable_x64(True):
        yield


@pytest.fixture
def compilations(monkeypatch):
    """A list that grows by one entry with each compilation, on any thread."""
    seen = []

    def listen(event, duration, **details):
        if event == "/jax/core/compile/backend_compile_duration":
            seen.append(details.get("fun_name"))

    load = machine.Loaded
    monkeypatch.setattr(machine, "Loaded", lambda text: seen.append("native") or load(text))
    jax.monitoring.register_event_duration_secs_listener(listen)
    yield seen
    jax.monitoring.unregister_event_duration_listener(listen)


@pytest.fixture
def ctrl_c():
    """SIGINT raises KeyboardInterrupt, here and in child processes. A script's background job ignores it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


@pytest.fixture
def a_backend_for_each_case(request, monkeypatch):
    """The float64 and sphere cases of a test take "vmap", so that its cases cover both backends."""
    if is_second_case(request.node):
        monkeypatch.setattr(
            "nonconvex_jax.backends.choose_backend", lambda name, *_: name.replace("auto", "vmap")
        )


@pytest.fixture(autouse=True, scope="module")
def release_compiled_code():
    """Modules share compiled programs. Those hold memory maps, of which a process may have 65,530."""
    yield
    maps = Path("/proc/self/maps")
    if not maps.exists() or maps.read_bytes().count(b"\n") > 30_000:
        jax.clear_caches()
