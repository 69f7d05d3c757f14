"""Ray counts cards. A card that is cut into MIG slices is several GPUs, and a process can use only one of them."""

import os
import re
import subprocess


def sliced_gpus() -> list[str]:
    """The ids of the GPUs that this process may use, if any of them is a slice. Otherwise none."""
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    gpus = _installed() if visible is None else [name.strip() for name in visible.split(",") if name.strip()]
    return gpus if any(name.startswith("MIG-") for name in gpus) else []


def _installed() -> list[str]:
    """Each whole card, and each slice of the others."""
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, text=True, timeout=60).stdout
    except (OSError, subprocess.TimeoutExpired):
        return []
    cards = [re.findall(r"UUID: ([^)]+)", card) for card in re.split(r"(?m)^GPU ", listing)]
    return [name for names in cards for name in names[1:] or names]
