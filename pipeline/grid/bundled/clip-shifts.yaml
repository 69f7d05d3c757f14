# CLIP ViT-B/16 on ImageNet or one of its variants, an image at a time, as in the papers of TPT, ZERO and TDA.
#   deyo run clip-shifts --dataset shards/imagenet-val --out runs/clip-imagenet
# Run it once more for each of ImageNet-A, -V2, -R and -Sketch. The methods take their published settings for each.
# TDA's paper has eighty templates on -R and -Sketch: add --set models.clip-vit-b16-ensemble.templates=openai
name: clip-shifts
scenarios: [{name: mild, batch_size: 1}]
seeds: [2023, 2024, 2025]
models:  # Several templates gain as much as many a method, so each set has its own table and its own `source`.
  - {name: clip-vit-b16, label: clip-vit-b16-single, templates: ["a photo of a {}."]}
  - {name: clip-vit-b16, label: clip-vit-b16-ensemble, templates: simple}
methods:
  - source
  - {name: tpt, only: {model: clip-vit-b16-single}}
  - {name: ctpt, only: {model: clip-vit-b16-single}}
  - {name: mta, only: {model: clip-vit-b16-single}}
  - zero
  - {name: tda, only: {model: clip-vit-b16-ensemble}}
