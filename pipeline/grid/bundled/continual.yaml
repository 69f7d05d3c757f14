# Continual ImageNet-C: the 15 corruptions in sequence, 5,000 images of each, with no reset between them.
#   deyo run continual --dataset shards/imagenet-c --set clean_dataset=shards/imagenet-val
name: continual
corruptions: all
severities: [5]
subset: 5000
scenarios: [continual]
seeds: [2023, 2024, 2025]
models: [resnet50-bn]
methods: [source, tent, eata, sar, deyo, cotta, roid, rdumb, lame, come]
