# CLIP ViT-B/16 on ImageNet-C, with 5,000 images for each corruption and batches of 64, as in BATCLIP's paper.
#   deyo run clip-corruptions --dataset shards/imagenet-c
name: clip-corruptions
corruptions: all
severities: [5]
subset: 5000
scenarios: [mild]
seeds: [2023, 2024, 2025]
models:
  - {name: clip-vit-b16, templates: ["a photo of a {}."]}
methods: [source, tent, sar, deyo, tpt, tda, batclip]
