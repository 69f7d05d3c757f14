"""How torch's threads wait for each other."""

import os


def wait_policy() -> dict[str, str]:
    """The variables for a process that computes. OpenMP reads them once, when torch is imported.

    By default a waiting thread spins. Beside one other busy process, it then takes the core from the thread that it
    waits for. What the user has set is kept.
    """
    chosen = {name: os.environ[name] for name in ("OMP_WAIT_POLICY", "GOMP_SPINCOUNT") if name in os.environ}
    return {"OMP_WAIT_POLICY": "PASSIVE", **chosen}
