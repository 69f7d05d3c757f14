# Recurring ImageNet-C (PeTTA): 20 rounds through the 15 corruptions with no reset, 15 million images a stream.
#   deyo run recurring --dataset shards/imagenet-c --set clean_dataset=shards/imagenet-val
# PeTTA's authors took 5,000 images of each corruption: add --set subset=5000. The labels are then hardly correlated.
name: recurring
corruptions:  # In the order of RoTTA's code.
  [motion_blur, snow, fog, shot_noise, defocus_blur, contrast, zoom_blur, brightness, frost, elastic_transform,
   glass_blur, gaussian_noise, pixelate, jpeg_compression, impulse_noise]
severities: [5]
scenarios: [{name: recurring, visits: 20, concentration: 0.1}]
seeds: [2023, 2024, 2025]
models: [resnet50-bn]
methods: [source, tent, eata, sar, deyo, rotta, roid, cmf, rdumb]
