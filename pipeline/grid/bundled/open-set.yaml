# Continual ImageNet-C in which every other image is an outlier from ImageNet-O, as in UniEnt's paper.
#   deyo run open-set --dataset shards/imagenet-c --set clean_dataset=shards/imagenet-val \
#       --set scenarios.continual.outliers.dataset=shards/imagenet-o-c
name: open-set
corruptions: all
severities: [5]
subset: 5000
scenarios:
  - {name: continual, outliers: {share: 0.5, mix: even, score: energy}}
seeds: [2023, 2024, 2025]
models: [resnet50-bn]
methods: [source, bn, tent, eata, sar, deyo, cotta, ostta, unient]
