"""The DeYO paper's Grad-CAM figure: where the source model looks when it is confident, and right or wrong.

    python examples/grad_cam.py runs/quickstart --only method=deyo --only domain=noise --only seed=2023

Each image stands beside its tile-shuffled version. A prediction that survives the shuffle, and so has a low PLPD, did
not rest on the object's shape. The figure shows the model as it is before the stream's first update.
"""

import argparse
import sys
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import nn

import deyo
import pipeline


def grad_cam(model, images, classes=None):
    """The logits [B, C], and maps [B, h, w] in [0, 1] of the evidence for `classes`, by default the predicted ones."""
    if hasattr(model, "layer4"):
        layer = model.layer4
    elif hasattr(model, "num_prefix_tokens"):
        layer = model.blocks[-1].norm1  # After the last attention, a ViT's patch tokens no longer reach its output.
    elif hasattr(model, "vit") or hasattr(model, "deit") or hasattr(model, "class_token"):  # transformers, torchvision.
        layer = [module for module in model.modules() if isinstance(module, nn.LayerNorm)][-3]
    else:
        layer = [module for module in model.modules() if isinstance(module, nn.Conv2d)][-1]
    seen = []
    with layer.register_forward_hook(lambda _, __, output: seen.append(output)):
        logits = model(images.clone().requires_grad_())
    chosen = logits.gather(1, (logits.argmax(1) if classes is None else classes)[:, None])
    features, gradients = seen[0].detach().float(), torch.autograd.grad(chosen.sum(), seen[0])[0].float()
    if features.dim() == 3:  # Tokens [B, N, D], to [B, D, h, w].
        h, w = model.patch_embed.grid_size if hasattr(model, "patch_embed") else patch_grid(model, images)
        features, gradients = (tokens[:, -h * w :].mT.unflatten(2, (h, w)) for tokens in (features, gradients))
    maps = (gradients.mean((2, 3), keepdim=True) * features).sum(1).relu()
    return logits.detach(), maps / maps.amax((1, 2), keepdim=True).clamp(min=1e-12)


def patch_grid(model, images):
    patch = next(module.kernel_size for module in model.modules() if isinstance(module, nn.Conv2d))
    return images.shape[2] // patch[0], images.shape[3] // patch[1]


def examine(stream, count):
    """A dictionary for each of the stream's first `count` images."""
    method, found = stream.method, []
    for images, labels in stream.batches:
        with deyo.seeded(method.seed, len(found)):
            shuffled = deyo.destroy_shape(images)
        logits, maps = grad_cam(method.model, images)
        shuffled_logits, shuffled_maps = grad_cam(method.model, shuffled, logits.argmax(1))
        columns = {
            "pictures": zip(method.to_pixels(images), method.to_pixels(shuffled), strict=True),
            "maps": zip(maps, shuffled_maps, strict=True),
            "label": labels.tolist(),
            "prediction": logits.argmax(1).tolist(),
            "entropy": deyo.entropy(logits).tolist(),
            "plpd": deyo.probability_drop(logits, shuffled_logits).tolist(),
        }
        found += [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
        if len(found) >= count:
            break
    return found[:count]


def draw(images, classes, title, rows):
    figure = Figure(figsize=(11, 1.75 * rows + 0.7), layout="constrained")
    figure.suptitle(title, parse_math=False)
    for half, right in zip(figure.subfigures(1, 2, wspace=0.05), (True, False), strict=True):
        half.suptitle(f"Most confident and {'right' if right else 'wrong'}", weight="bold")
        alike = [image for image in images if (image["prediction"] == image["label"]) == right]
        grid = half.subplots(rows, 4, squeeze=False)
        for axes in grid.flat:
            axes.set_axis_off()
        for row, image in zip(grid, sorted(alike, key=lambda image: image["entropy"]), strict=False):
            label = f"label {classes[image['label']]}" if image["label"] >= 0 else "an outlier"
            names = label, f"predicted {classes[image['prediction']]}"
            titles = names[0], f"{names[1]}\nentropy {image['entropy']:.3f}", "shuffled", f"PLPD {image['plpd']:.2f}"
            for column, axes in enumerate(row):
                picture = image["pictures"][column // 2].permute(1, 2, 0).numpy()
                axes.imshow(picture, extent=(0, 1, 0, 1))
                if column % 2:
                    heat = np.asarray(image["maps"][column // 2])
                    axes.imshow(
                        heat, "inferno", alpha=0.6, vmin=0, vmax=1, extent=(0, 1, 0, 1), interpolation="bilinear"
                    )
                axes.set_title(titles[column], fontsize=8, parse_math=False)
    return figure


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("run", type=Path, help="a run folder")
    parser.add_argument("stream_id", nargs="?", help="the stream, unless --only names it")
    parser.add_argument("--only", action="append", default=[], metavar="AXIS=VALUE")
    parser.add_argument("--images", type=int, default=512, help="how many of the stream's first images to choose from")
    parser.add_argument("--rows", type=int, default=4)
    parser.add_argument("--out", type=Path, default=Path("grad_cam.png"))
    arguments = parser.parse_args()
    only = [*arguments.only, f"stream_id={arguments.stream_id}"] if arguments.stream_id else arguments.only
    with pipeline.open_stream(arguments.run, *only) as stream:
        images = examine(stream, arguments.images)
    draw(images, stream.classes, stream.title, arguments.rows).savefig(arguments.out, dpi=130)
    print(arguments.out)


if __name__ == "__main__":
    try:
        main()
    except pipeline.InputError as error:
        print(f"error: {error}", file=sys.stderr)
        sys.exit(2)
