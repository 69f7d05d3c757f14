# DeYO's filters, weights, ways to destroy and thresholds, on ImageNet-C with ResNet-50-BN.
#   deyo run ablations --dataset shards/imagenet-c
name: ablations
corruptions: all
severities: [5]
scenarios: [mild]
seeds: [2023, 2024, 2025]
models: [resnet50-bn]
methods:
  - source
  - deyo
  - {name: deyo, label: no entropy filter, entropy_filter: false}
  - {name: deyo, label: no PLPD filter, plpd_filter: false}
  - {name: deyo, label: no filters, entropy_filter: false, plpd_filter: false}
  - {name: deyo, label: no entropy weight, entropy_weight: false}
  - {name: deyo, label: no PLPD weight, plpd_weight: false}
  - {name: deyo, label: no weights, entropy_weight: false, plpd_weight: false}
  - {name: deyo, destroy: {sweep: [pixel, occlusion]}}
  - {name: deyo, plpd_threshold: {sweep: [0.1, 0.2, 0.4, 0.5]}}
  - {name: deyo, entropy_threshold: {sweep: [0.3, 0.4, 0.6]}}
