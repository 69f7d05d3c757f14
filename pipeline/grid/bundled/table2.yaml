# The paper's Table 2: ColoredMNIST, with a ResNet-18 that is fine-tuned first.
#   deyo run table2 --dataset shards/colored-mnist
name: table2
scenarios: [biased]
seeds: [2023, 2024, 2025]
models:
  - name: resnet18-bn
    train: {epochs: 20, lr: 0.001, momentum: 0.9, weight_decay: 0.0001, batch_size: 64}
methods: [source, tent, memo, sentry, eata, sar, deyo]
