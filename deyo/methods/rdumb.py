"""Press et al., "RDumb: A simple approach that questions our progress in continual test-time adaptation",
NeurIPS 2023."""

from torch import Tensor

import deyo


@deyo.shared_settings(refuse=dict.fromkeys(["steps", "episodic"], "it restarts by its own count of steps"))
class RDumb(deyo.ETA):
    """ETA, started afresh at fixed intervals."""

    class Settings(deyo.ETA.Settings):
        lr: deyo.NonNegative = 2.5e-4
        reset_every: deyo.Count = 1000

    settings: Settings

    def step(self, images: Tensor) -> Tensor:
        logits = super().step(images)
        reset = (self.batches + 1) % self.settings.reset_every == 0
        if reset:
            self.restore_source()
            self.optimizer.state.clear()
            self.recent = None
        self.record(reset=reset)
        return logits
