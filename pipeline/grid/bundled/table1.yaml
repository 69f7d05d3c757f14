# The paper's Table 1: ImageNet-C in the mild scenario, with ResNet-50-BN.
#   deyo run table1 --dataset shards/imagenet-c --set clean_dataset=shards/imagenet-val
name: table1
corruptions: all
severities: [5]
scenarios: [mild]
seeds: [2023, 2024, 2025]
models: [resnet50-bn]
methods: [source, memo, tent, eata, sar, deyo]
