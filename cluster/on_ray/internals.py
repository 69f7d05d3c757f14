"""All that we use of Ray's private API. The keeper loads this file by its path, so it imports nothing of ours."""

import pkgutil
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from typing import Any

HEAD = "node:__internal_head__"  # A resource that only the head node has.

# What to replace in Ray, and with what. All of it is for our own node and its driver.
WITHOUT_DASHBOARD = {
    "ray._private.node.Node.start_api_server": lambda *_, **__: None,  # It would ask cloud metadata addresses.
    "ray._private.utils.get_dashboard_dependency_error": ImportError,  # The node's agent then opens no port.
}
EMBEDDED_DRIVER = {
    "ray._private.ray_constants.ENABLE_RAY_CLUSTER": False,  # Or Ray swaps loopback for the outside address.
    "ray._private.ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV": False,
    "ray._private.worker.listen_error_messages": lambda *_: None,  # The pool reports each death itself.
    "ray._private.utils.set_sigterm_handler": lambda _: None,
}


@contextmanager
def replaced(replacements: Mapping[str, object]) -> Iterator[None]:
    with ExitStack() as stack:
        for target, value in replacements.items():
            path, _, name = target.rpartition(".")
            owner = pkgutil.resolve_name(path)
            stack.callback(setattr, owner, name, getattr(owner, name))
            setattr(owner, name, value)
        yield


def start_node(settings: dict[str, Any]) -> Any:
    """Neither `ray.init` nor `ray start` can leave out the API server."""
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    head = "gcs_address" not in settings
    defaults: dict[str, Any] = {"node_ip_address": "127.0.0.1", "no_monitor": True, "include_log_monitor": False}
    parameters = RayParams(**defaults | settings, session_name="session" if head else None)
    with replaced({} if settings.get("include_dashboard") else WITHOUT_DASHBOARD):
        # `ray_init_cluster` keeps the server from reporting that usage statistics are off.
        return Node(parameters, head=head, shutdown_at_exit=False, ray_init_cluster=head)


def forget_token() -> None:
    """Ray keeps the first token that it sees, even after `ray.shutdown`."""
    pkgutil.resolve_name("ray._raylet.AuthenticationTokenLoader").instance().reset_cache()
