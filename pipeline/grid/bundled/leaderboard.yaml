# The 24 methods that need no CLIP on ImageNet-C in the mild scenario, with ResNet-50-BN and the ViT-B/16 of most recent papers.
#   deyo run leaderboard --dataset shards/imagenet-c --set clean_dataset=shards/imagenet-val
name: leaderboard
corruptions: all
severities: [5]
scenarios: [mild]
seeds: [2023, 2024, 2025]
models: [resnet50-bn, vit-base-augreg2]
methods:
  - source
  - {name: bn, only: {model: resnet50-bn}}
  - lame
  - t3a
  - neo
  - {name: foa, only: {model: vit-base-augreg2}}
  - memo
  - tent
  - sentry
  - cotta
  - eata
  - sar
  - rotta
  - rdumb
  - roid
  - cmf
  - deyo
  - come
  - spa
  - zerosiam
  - ostta
  - unient
  - {name: rem, only: {model: vit-base-augreg2}}  # It needs a 24 GB card.
  - {name: dpcore, only: {model: vit-base-augreg2}}
