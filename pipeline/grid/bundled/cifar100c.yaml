# CIFAR-100-C as in Tent and CoTTA: batch 200, Adam at 1e-3 and all norm layers, on a RobustBench checkpoint.
#   deyo run cifar100c --dataset shards/cifar100-c --set models.0.checkpoint=Hendrycks2020AugMix_ResNeXt.pt
name: cifar100c
corruptions: all
severities: [5]
scenarios:
  - {name: mild, batch_size: 200}  # Tent's protocol: each corruption starts from the source weights.
  - {name: continual, batch_size: 200}  # CoTTA's: no reset between them.
seeds: [2023, 2024, 2025]
models:  # RobustBench's networks take pixels in [0, 1].
  - {name: resnext29-cifar100, input_size: 32, mean: [0, 0, 0], std: [1, 1, 1]}
methods:
  - source
  - bn
  - {name: tent, optimizer: adam, lr: 0.001, layers: all}
  - name: cotta  # Every weight learns.
    optimizer: adam
    lr: 0.001
    confidence_threshold: 0.72
    restore_probability: 0.01
    one_sided_loss: true
    only: {scenario: continual}
