"""Minimise a function without gradients, by CMA-ES with negative weights.

The constants are those of the `cma` package 3.3.0, which FOA's authors use. Some differ from Hansen's tutorial.
"""

import math

import torch
from torch import Tensor


class CMAES:
    """Draws candidates, and moves towards the best. It works in float64 on the CPU, and never stops or restarts.

    Each update also takes one candidate that was not drawn, such as the best so far.
    """

    def __init__(self, size: int, population: int, step_size: float) -> None:
        n, self.parents = size, population // 2
        raw = [math.log((population + 1) / 2 / rank) for rank in range(1, population + 1)]
        good, bad = raw[: self.parents], raw[-self.parents :]
        mass, bad_mass = (sum(weights) ** 2 / sum(w**2 for w in weights) for weights in (good, bad))

        self.size, self.population, self.mass = size, population, mass
        self.path_weight = 2 / ((n + 1.3) ** 2 + mass)  # c_1
        self.rank_weight = min(1 - self.path_weight, 2 * (mass + 1 / mass - 1.75) / ((n + 2) ** 2 + mass))  # c_μ
        self.path_rate = (4 + mass / n) / (n + 4 + 2 * mass / n)  # c_c
        self.step_rate = (mass + 2) / (n + mass + 3)  # c_σ
        self.damping = 1 + self.step_rate + 2 * max(0, math.sqrt((mass - 1) / (n + 1)) - 1)  # d_σ
        self.normal_length = math.sqrt(n) * (1 - 1 / (4 * n) + 1 / (26 * n**2))  # χ
        self.refresh_gap = 1 / (10 * n * (self.path_weight + self.rank_weight))
        self.bad_total = min(
            1 + self.path_weight / self.rank_weight,
            1 + 2 * bad_mass / (mass + 2),
            (1 - self.path_weight - self.rank_weight) / (n * self.rank_weight),
        )
        middle = [0.0] * (population + 1 - 2 * self.parents)
        weights = [*(w / sum(good) for w in good), *middle, *(-self.bad_total * w / sum(bad) for w in bad)]
        self.weights = torch.tensor(weights, dtype=torch.float64, device="cpu")

        self.step_size, self.updates, self.refreshed = step_size, 0, 0
        self.mean, self.path, self.step_path = (self.weights.new_zeros(n) for _ in range(3))
        variances = (1e-4 / n * torch.arange(n, dtype=torch.float64, device="cpu")).exp()
        self.covariance = variances.diag()
        # The covariance's eigenvectors, and the roots of its eigenvalues, as they were at the latest refresh.
        self.axes, self.scales = torch.ones_like(variances).diag(), variances.sqrt()

    def draw(self) -> Tensor:
        """Candidates [population, size], from torch's global generator."""
        if self.updates >= self.refreshed + self.refresh_gap:
            self.covariance.copy_((self.covariance + self.covariance.T) / 2)
            variances, axes = torch.linalg.eigh(self.covariance)
            self.axes.copy_(axes)
            self.scales, self.refreshed = variances.sqrt(), self.updates
        return self.mean + self.step_size * self._stretched(self.draw_normals(), self.scales)

    def draw_normals(self) -> Tensor:
        return torch.randn(self.population, self.size, dtype=torch.float64, device="cpu")

    def update(self, candidates: Tensor, losses: Tensor) -> int:
        """Learn from the drawn candidates and one more, [population + 1, size]. Return the index of the best."""
        n, order = self.size, losses.nan_to_num(math.inf, math.inf).argsort(stable=True)
        steps = (candidates - self.mean) / self.step_size
        # The candidate that was not drawn may lie anywhere, so it counts as no farther than a drawn one could be.
        longest = math.sqrt(n) + 2 * n / (n + 2)
        steps[-1] /= max(1, self._whitened(steps[-1]).norm().item() / longest)
        steps = steps[order]
        step = self.weights[: self.parents] @ steps[: self.parents]
        self.mean, self.updates = self.mean + self.step_size * step, self.updates + 1

        self.step_path = self._faded(self.step_path, self._whitened(step), self.step_rate)
        length = self.step_path.norm().item()
        steady = length**2 / (n * (1 - (1 - self.step_rate) ** (2 * self.updates))) < 2 + 4 / (n + 1)
        self.path = self._faded(self.path, steady * step, self.path_rate)

        lengths = self._whitened(steps).norm(dim=1) + 1e-9
        weights = torch.where(self.weights < 0, self.weights * n / lengths**2, self.weights)
        path_share = 1 if steady else 1 - self.path_rate * (2 - self.path_rate)
        kept = 1 - self.path_weight * path_share - self.rank_weight * (1 - self.bad_total)
        self.covariance.addmm_(steps.T * weights, steps, beta=kept, alpha=self.rank_weight)
        self.covariance.addr_(self.path, self.path, alpha=self.path_weight)

        growth = self.step_rate / self.damping * (length / self.normal_length - 1)
        self.step_size *= math.exp(max(-1, min(1, growth)))
        return int(order[0])

    def _stretched(self, rows: Tensor, scales: Tensor) -> Tensor:
        """By the symmetric root, which does not depend on the signs of the eigenvectors."""
        return (rows @ self.axes * scales) @ self.axes.T

    def _whitened(self, rows: Tensor) -> Tensor:
        return self._stretched(rows, 1 / self.scales)

    def _faded(self, path: Tensor, step: Tensor, rate: float) -> Tensor:
        return (1 - rate) * path + math.sqrt(rate * (2 - rate) * self.mass) * step
