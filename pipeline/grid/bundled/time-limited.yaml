# ImageNet-C as a stream that does not wait, at three speeds and without a limit. Alfarra et al. report the speed 1.
#   deyo run time-limited --dataset shards/imagenet-c --set clean_dataset=shards/imagenet-val
name: time-limited
corruptions: all
severities: [5]
scenarios:
  - {name: mild, stream_speed: {sweep: [null, 0.25, 0.5, 1]}}
seeds: [2023, 2024, 2025]
models: [resnet50-bn]
methods: [source, bn, lame, tent, cotta, eata, sar, roid, deyo]
