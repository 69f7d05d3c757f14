name: frozen
dataset: shards
scenarios: [{name: mild, batch_size: 4}]
seeds: [1, 2]
threads_per_worker: 1
models:
  - name: resnet18.a1_in1k
    kwargs: {layers: [1, 1, 1, 1], channels: [8, 8, 8, 8], num_classes: 3, output_stride: 16, stem_type: deep, stem_width: 4}
    checkpoint: toy.safetensors
    input_size: 32
    crop_pct: 1.0
methods:
  - source
  - {name: deyo, lr: 0.05, entropy_threshold: 1.0, plpd_threshold: -0.5}
  - {name: eata, lr: 0.05, entropy_threshold: 1.0, similarity_threshold: 1.0, fisher_samples: 8}
  - "ours.py:Ours"
