"""Lee and Chang, "Continual Momentum Filtering on Parameter Space for Online Test-time Adaptation", ICLR 2024."""

import deyo

VIT_BASE_SCALARS = 38_400  # The process noise is given for a model with this many learning scalars.


class CMF(deyo.ROID):
    """ROID, with the weights pulled towards a hidden copy that follows them through a Kalman filter."""

    class Settings(deyo.ROID.Settings):
        lr: deyo.NonNegative = deyo.defaults.rule(lambda at: 2.5e-4 if at.transformer or at.clip else 2e-4)
        process_noise: deyo.NonNegative = deyo.defaults.rule(lambda at: 0.005 if at.transformer else 0.00025)
        hidden_momentum: deyo.Fraction = 0.99

    settings: Settings

    def setup(self) -> None:
        super().setup()
        scalars = sum(parameter.numel() for parameter in self.learning)
        self.noise = self.settings.process_noise * scalars / VIT_BASE_SCALARS
        if self.noise >= 1:
            raise ValueError(
                f"process_noise must be below {VIT_BASE_SCALARS / scalars:.3g} where {scalars:,} scalars learn."
            )
        self.hidden, self.variance = [value.clone() for value in self.source_values], 0.0

    def pull_weights(self) -> None:
        settings, noise = self.settings, self.noise
        deyo.pull(self.hidden, self.source_values, settings.source_momentum)
        variance = settings.source_momentum**2 * self.variance + noise
        kept = max((1 - noise) / (variance + 1 - noise), 0.89)
        kept = 1.0 if kept >= 0.9999 else kept
        self.variance = kept * variance
        deyo.pull(self.hidden, self.learning, kept)
        deyo.pull(self.learning, self.hidden, settings.hidden_momentum)
