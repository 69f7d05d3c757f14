"""Ray's private API. When a test here fails after an upgrade of Ray, `cluster/on_ray/internals.py` must follow."""

import inspect
import pkgutil
import re

import pytest

from cluster.on_ray import internals
from tests.shared import ROOT

PRODUCT = [path for package in ("cluster", "deyo", "pipeline") for path in (ROOT / package).rglob("*.py")]


@pytest.mark.parametrize("target", [*internals.WITHOUT_DASHBOARD, *internals.EMBEDDED_DRIVER])
def test_ray_still_has_what_we_replace_and_gets_it_back(target):
    original, stand_in = pkgutil.resolve_name(target), object()
    with internals.replaced({target: stand_in}):
        assert pkgutil.resolve_name(target) is stand_in
    assert pkgutil.resolve_name(target) is original


def test_ray_still_has_what_we_call():
    from ray._common.constants import HEAD_NODE_RESOURCE_NAME
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    assert HEAD_NODE_RESOURCE_NAME == internals.HEAD
    assert {"head", "shutdown_at_exit", "ray_init_cluster"} <= set(inspect.signature(Node).parameters)
    used = {"node_ip_address", "no_monitor", "include_log_monitor", "session_name", "temp_dir", "_system_config"}
    assert used <= set(inspect.signature(RayParams).parameters)
    internals.forget_token()


def test_a_name_that_has_gone_is_not_replaced_in_silence():
    with pytest.raises(AttributeError, match="no_such_name"), internals.replaced({"ray.no_such_name": None}):
        pass


def test_no_other_file_uses_it_and_none_uses_mock():
    def files_with(pattern):
        return [str(path.relative_to(ROOT)) for path in PRODUCT if re.search(pattern, path.read_text())]

    assert files_with(r"\bray\.(\w+\.)*_[a-z]") == ["cluster/on_ray/internals.py"]
    assert files_with(r"(import|from) unittest") == []
