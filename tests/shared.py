"""Real data that is not part of the repository, and the rule for tests that need it."""

import os
from pathlib import Path

import pytest
from huggingface_hub import try_to_load_from_cache

ROOT = Path(__file__).parents[1]
STARTUP = ROOT / "tests/startup"


def missing(reason):
    """Skip for want of something from outside the repository. CI has it all, so there it is a failure."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def shared(relative):
    path = ROOT.parent / "shared" / relative
    if not path.exists():
        missing(f"needs ../shared/{relative}, real data that the repository does not ship")
    return path


def hub_weights(name):
    if not try_to_load_from_cache(f"timm/{name}", "model.safetensors"):
        missing(f"needs the weights timm/{name}, which `make test-weights` downloads")
