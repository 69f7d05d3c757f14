"""Yoon et al., "C-TPT: Calibrated Test-Time Prompt Tuning for Vision-Language Models via Text Feature Dispersion",
ICLR 2024."""

from torch import Tensor

import deyo

VARIANTS, FINE_GRAINED = deyo.defaults.IMAGENET_VARIANTS, deyo.defaults.FINE_GRAINED


class CTPT(deyo.TPT):
    """TPT, with a term that spreads the classes' texts apart."""

    class Settings(deyo.TPT.Settings):
        augmix: bool = deyo.defaults.by_dataset(False, dict.fromkeys(VARIANTS + FINE_GRAINED, True))
        dispersion_weight: deyo.NonNegative = deyo.defaults.by_dataset(50.0, dict.fromkeys(VARIANTS, 20.0))

    settings: Settings
    uses_order = False

    def loss(self, logits: Tensor, texts: Tensor) -> Tensor:
        dispersion: Tensor = (texts - texts.mean(0)).norm(dim=1).mean()
        return super().loss(logits, texts) - self.settings.dispersion_weight * dispersion
