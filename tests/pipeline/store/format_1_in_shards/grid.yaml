# Written by deyo tune, which replaces it each time. Tables quote each method's `chosen_by`.
name: frozen-tuned
dataset: shards
probe_dataset: probe
scenarios:
- {name: mild, batch_size: 4}
seeds: [1, 2]
threads_per_worker: 1
models:
- name: resnet18
  label: toy
  kwargs:
    layers: [1, 1, 1, 1]
    channels: [8, 8, 8, 8]
    num_classes: 3
    output_stride: 16
    stem_type: deep
    stem_width: 4
  checkpoint: toy.safetensors
methods:
- {name: source}
- name: tent
  label: tent
  lr: 0.001
  chosen_by:
    criterion: accuracy
    among: 2
    settings: {lr: 0.001}
    edges: {lr: lowest}
    dataset: toy
    parts: [dusk]
    model: toy
    scenario: mild
- {name: eata, lr: 0.05, entropy_threshold: 1.0, similarity_threshold: 1.0, fisher_samples: 8}
- name: ours.py:Ours
  lr: 0.05
  only: {seed: 1}
corruptions: [day, train_set]
