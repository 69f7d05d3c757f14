"""The versions and hardware that a run records."""

import functools
import hashlib
import platform
from contextlib import suppress
from importlib import metadata
from pathlib import Path

_PACKAGES = ("torch", "torchvision", "timm", "numpy", "pillow", "pyarrow", "ray", "mlflow")


@functools.cache
def version() -> str:
    """The version that this process started with."""
    return current_version()


def current_version() -> str:
    """The release with a digest of the sources, since two checkouts of one release may differ."""
    digest = hashlib.sha256()
    for package in ("deyo", "pipeline", "cluster"):
        for file in sorted((Path(__file__).parents[1] / package).rglob("*.py")):
            digest.update(file.read_bytes())
    return f"{_installed('deyo')}+{digest.hexdigest()[:8]}"


@functools.cache
def environment() -> dict[str, str]:
    return {
        "deyo": version(),
        "python": platform.python_version(),
        **{package: _installed(package) for package in _PACKAGES},
        "platform": platform.platform(),
        "host": platform.node(),
        "cpu": _processor(),
    }


def _installed(package: str) -> str:
    try:
        return metadata.version(package)
    except metadata.PackageNotFoundError:
        return "none"


def _processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()
