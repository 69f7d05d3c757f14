# Gradual ImageNet-C: each corruption rises from severity 1 to 5 and falls back, 5,000 images a visit, with no reset.
#   deyo run gradual --dataset shards/imagenet-c --set clean_dataset=shards/imagenet-val
name: gradual
corruptions: all  # All five severities must be packed.
subset: 5000
scenarios: [gradual]
seeds: [2023, 2024, 2025]
models: [resnet50-bn]
methods: [source, bn, tent, eata, sar, deyo, cotta, rotta, roid, cmf]
