"""A new sample filter: learn only from images whose mirror image gets the same answer.

In a grid:  methods: [{name: "sample_filter.py:MirrorFilter", max_drop: 0.1}]
"""

import torch

import deyo


class MirrorFilter(deyo.Method):
    class Settings(deyo.Method.Settings):  # It inherits `lr`, with the paper's default, and `layers`.
        max_drop: deyo.Fraction = 0.2

    def step(self, images):
        logits = self.model(images)
        with torch.no_grad():
            drop = deyo.probability_drop(logits, self.model(images.flip(3)))
        selected = drop < self.settings.max_drop
        self.record(mirror_drop=drop, selected=selected)  # Each becomes a column of the predictions.
        self.update(deyo.entropy(logits)[selected])  # With nothing selected there is no step.
        return logits
