# The paper's Table 3: Waterbirds, with a ResNet-50 that is fine-tuned first.
#   deyo run table3 --dataset shards/waterbirds
name: table3
scenarios: [biased]
seeds: [2023, 2024, 2025]
models:
  - name: resnet50-bn
    train: {epochs: 200, lr: 0.001, momentum: 0.9, weight_decay: 0.0001, batch_size: 64}
methods: [source, tent, memo, sentry, eata, sar, deyo]
