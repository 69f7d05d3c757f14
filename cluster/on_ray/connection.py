"""Connects the driver to Ray, embedded or running, and leaves the driver's process as it was."""

import logging
import os
import secrets
import signal
import socket
import sys
import threading
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, redirect_stdout
from typing import Any

from cluster.jobs import ClusterError, Options
from cluster.machine import usable_cores, usable_memory
from cluster.mig import sliced_gpus
from cluster.on_ray.internals import EMBEDDED_DRIVER, forget_token, replaced
from cluster.on_ray.node import NO_UPLOAD, PRIVATE, LoopbackNode

MAX_OBJECT_STORE = 2 << 30  # Holds weights and checkpoints in transit. What does not fit goes to disk.
MAX_PRESTARTED = 8  # Cores. Ray starts a process for each in advance, which only pays on a small machine.


@contextmanager
def connect(options: Options) -> Iterator[bool]:
    """Yields True if the pool started this Ray itself."""
    address = options.address or os.environ.get("RAY_ADDRESS") or "local"
    if "ray" in sys.modules and sys.modules["ray"].is_initialized():
        if options.address not in (None, "auto", sys.modules["ray"].get_runtime_context().gcs_address):
            raise ClusterError(f"Cannot join {address}: this process already uses another Ray. Call ray.shutdown().")
        yield False  # The caller opened this connection, so we leave it open.
    elif address == "local":
        with _embedded(options):
            yield True
    else:
        with _joined(address):
            yield False


@contextmanager
def _embedded(options: Options) -> Iterator[None]:
    token = {"RAY_AUTH_TOKEN": secrets.token_hex(32)}  # Without one, Ray would write a token into HOME.
    cores, memory = usable_cores(), usable_memory()
    object_store = max(100 << 20, min(memory // 8, MAX_OBJECT_STORE))
    slices = sliced_gpus()
    visible = {"CUDA_VISIBLE_DEVICES": ",".join(slices)} if slices else {}
    with ExitStack() as stack:
        try:
            node = LoopbackNode(
                {**options.environment, **token, **visible},
                num_cpus=cores,
                num_gpus=0 if options.gpus_per_worker == 0 else len(slices) or None,
                memory=max(memory - object_store, object_store),
                object_store_memory=object_store,
                _system_config={"enable_worker_prestart": cores <= MAX_PRESTARTED, "enable_metrics_collection": False},
            )
            stack.callback(node.kill)
            stack.enter_context(_environment(token))
            stack.enter_context(replaced(EMBEDDED_DRIVER))  # This imports Ray, while the node starts.
            stack.enter_context(_driver(node.wait()["address"]))
        except (OSError, RuntimeError) as error:
            raise ClusterError(f"Ray did not start: {error}\n--in-process runs without it.") from error
        yield


@contextmanager
def _joined(address: str) -> Iterator[None]:
    """Only Ray's public settings are used here. Ray reads them when it is first imported."""
    settings = PRIVATE if address != "auto" and _probe(address) else NO_UPLOAD
    # Ray prints the cluster's errors on standard output, which is for results.
    with _environment(settings), redirect_stdout(sys.stderr), ExitStack() as stack:
        from ray.exceptions import AuthenticationError

        try:
            stack.enter_context(_driver(address))
        except AuthenticationError as error:
            raise ClusterError(
                f"The Ray cluster at {address} wants its token. Put it in RAY_AUTH_TOKEN or in ~/.ray/auth_token."
            ) from error
        except (OSError, RuntimeError, ValueError) as error:
            raise ClusterError(
                f"Cannot join the Ray cluster at {address}: {error.__cause__ or error}\n"
                "Run this on one of the cluster's nodes, or send it there with `ray job submit`."
            ) from error
        yield


def _probe(address: str) -> bool:
    """Refuse a wrong address at once, since Ray would retry for minutes. Returns True for a loopback address."""
    host, _, port = address.rpartition(":")
    if "://" in address or not host or not port.isdigit() or int(port) > 65535:
        raise ClusterError(
            f"{address!r} (from --address or RAY_ADDRESS) is neither `auto` nor the head's HOST:PORT, such as "
            "head:6379. From outside the cluster, send the command with `ray job submit`."
        )
    try:
        with socket.create_connection((host.strip("[]"), int(port)), timeout=10) as connection:
            return connection.getpeername()[0] in ("127.0.0.1", "::1")
    except OSError as error:
        raise ClusterError(
            f"No Ray cluster answers at {address} ({error}). Check --address or RAY_ADDRESS, or give neither."
        ) from error


@contextmanager
def _driver(address: str) -> Iterator[None]:
    import ray

    # Ray leaves this set, which would switch off `breakpoint()` in a later run in this process.
    with _environment({"PYTHONBREAKPOINT": os.environ.get("PYTHONBREAKPOINT", "")}):
        try:
            forget_token()
            with _same_signal_handlers():
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
            yield
        finally:
            with _same_signal_handlers():
                ray.shutdown()
            forget_token()


@contextmanager
def _same_signal_handlers() -> Iterator[None]:
    """Restore our handlers. Ray's C++ core replaces them when it starts, and again when it ends."""
    handlers: dict[int, Any] = {number: signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield
    finally:
        for number, handler in handlers.items():
            if handler is not None and threading.current_thread() is threading.main_thread():
                signal.signal(number, handler)


@contextmanager
def _environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Set these variables meanwhile. Other variables keep any change that is made to them."""
    with ExitStack() as stack:
        stack.callback(os.environ.update, {name: os.environ[name] for name in variables if name in os.environ})
        for name, value in variables.items():
            stack.callback(os.environ.pop, name, None)
            os.environ[name] = value
        yield
