# @package _global_
# What the presets of the standard sets share: one cycle of fine-tuning on every training image.
defaults:
  - override /model/optimizer: adam
  - override /model/schedule: steps
  - override /model/transforms: flip_crop

workers: 8
model:
  finetune: true
  fit:
    epochs: 30
    batch_size: 64
    learning_rate: 1.0e-4
    backbone_rate: 1.0e-5
    weight_decay: 1.0e-5
    hold_out: 0.0
