"""Why entropy is not enough: Proposition 1 of the DeYO paper, on a linear classifier.

    python examples/proposition_1.py [proposition_1.png]

A sample is a vector v of factors in [0, 1], with a label of +1 or -1. CPR factors (the object's shape) go with the
label in training and in testing. TRAP factors (the background) go with it in training, and against it in testing.
A sample is harmful if lowering its entropy moves the average test logits of the two classes towards each other.
The proposition says that this happens exactly when  prediction · v · (E[v | y = +1] − E[v | y = −1]) < 0.
"""

import copy
import sys

import torch
from matplotlib.figure import Figure
from torch.nn.functional import softplus

FACTORS = 4  # Of each kind.


def draw(count, trap_agreement):
    """Return factors [count, 2 · FACTORS], the CPR ones first, and labels [count]."""
    labels = torch.randint(2, [count]) * 2.0 - 1
    agreement = torch.tensor([0.75] * FACTORS + [trap_agreement] * FACTORS)
    present = torch.rand(count, 2 * FACTORS) < torch.where(labels[:, None] > 0, agreement, 1 - agreement)
    return (present * (0.5 + torch.rand(count, 2 * FACTORS) / 2)).double(), labels


def train(factors, labels):
    model = torch.nn.Linear(2 * FACTORS, 1).double()
    optimizer = torch.optim.SGD(model.parameters(), lr=1.0)
    for _ in range(300):
        optimizer.zero_grad()
        softplus(-labels * model(factors)[:, 0]).mean().backward()
        optimizer.step()
    return model


def entropy(logits):
    return logits.sigmoid() * softplus(-logits) + (-logits).sigmoid() * softplus(logits)


def class_gap(values, labels):
    return values[labels > 0].mean(0) - values[labels < 0].mean(0)


def gap_change(model, sample, factors, labels):
    """Take a real step on one sample's entropy, and measure what it does to the gap between the classes' logits."""
    stepped = copy.deepcopy(model)
    entropy(stepped(sample)).sum().backward()
    torch.optim.SGD(stepped.parameters(), lr=0.1).step()
    return class_gap(stepped(factors) - model(factors), labels).item()


def experiment(seed=0, count=600):
    """Return, for each test sample, its entropy, the proposition's product and the measured change of the gap."""
    torch.manual_seed(seed)
    model = train(*draw(2000, trap_agreement=0.9))
    factors, labels = draw(count, trap_agreement=0.3)
    logits = model(factors)[:, 0].detach()
    product = logits.sign() * (factors @ class_gap(factors, labels))
    change = torch.tensor([gap_change(model, sample, factors, labels) for sample in factors], dtype=torch.float64)
    return entropy(logits), product, change


def main(path="proposition_1.png"):
    entropies, product, change = experiment()
    figure = Figure(figsize=(7, 4.2), layout="constrained")
    axes = figure.subplots()
    for rows, colour, label in ((product >= 0, "#0072B2", "helpful"), (product < 0, "#D55E00", "harmful")):
        axes.scatter(entropies[rows], change[rows], s=10, color=colour, label=f"Predicted to be {label}")
    axes.axhline(0, color="black", linewidth=0.8)
    axes.set(xscale="log", xlabel="Entropy of the sample (nats)", ylabel="Change of the class gap after one step")
    axes.set_title("A confident sample can still be harmful")
    axes.legend()
    figure.savefig(path, dpi=150)

    right = ((product < 0) == (change < 0)).sum()
    confident = entropies <= entropies.quantile(0.25)
    print(f"The condition is right for {right} of {len(change)} samples.")
    print(f"Of the most confident quarter, {(change[confident] < 0).double().mean():.0%} are harmful. See {path}.")


if __name__ == "__main__":
    main(*sys.argv[1:])
