# The paper's Table 5: ImageNet-C under label shift and at batch size 1, with ResNet-50-GN and ViT-B/16.
#   deyo run table5 --dataset shards/imagenet-c --set clean_dataset=shards/imagenet-val
name: table5
corruptions: all
severities: [5]
scenarios: [label_shift, batch_size_1]
seeds: [2023, 2024, 2025]
models: [resnet50-gn, vit-base-ln]
methods: [source, memo, tent, eata, sar, deyo]
