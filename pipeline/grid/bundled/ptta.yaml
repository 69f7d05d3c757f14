# Correlated ImageNet-C (RoTTA's PTTA): the 15 corruptions in sequence, with each class's images in runs.
#   deyo run ptta --dataset shards/imagenet-c --set clean_dataset=shards/imagenet-val
name: ptta
corruptions:  # In the order of RoTTA's code.
  [motion_blur, snow, fog, shot_noise, defocus_blur, contrast, zoom_blur, brightness, frost, elastic_transform,
   glass_blur, gaussian_noise, pixelate, jpeg_compression, impulse_noise]
severities: [5]
scenarios: [{name: dirichlet, concentration: 0.1}]  # It needs whole parts: a subset of 5,000 has hardly any runs.
seeds: [2023, 2024, 2025]
models: [resnet50-bn]
methods: [source, bn, tent, eata, sar, deyo, cotta, rotta, roid, cmf, lame]
