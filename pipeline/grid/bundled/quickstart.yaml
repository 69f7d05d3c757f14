# Four methods on corrupted MNIST digits, in a few minutes on a laptop and with no download.
name: quickstart
dataset: bundled:digits  # Packed into the run folder on first use.
domains: [noise, blur, contrast, brightness]
scenarios: [mild]
seeds: [2023, 2024, 2025]
models:
  - name: resnet18
    label: small-resnet
    kwargs: {layers: [1, 1, 1, 1], channels: [32, 32, 64, 64], output_stride: 16}
    train: {pretrained: false, epochs: 8, lr: 0.05}
methods:  # The paper's learning rate suits ImageNet's 782 batches. A stream here has 40.
  - source
  - bn
  - {name: tent, lr: 0.05}
  - {name: deyo, lr: 0.05}
