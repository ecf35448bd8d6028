# What every model has. It is not a model by itself.
defaults:
  - backbone: convnext_tiny
  - optimizer: adamw
  - schedule: cosine
  - transforms: default
  - _self_

name: ???
bits: 64  # of the semantic code, and at most of the ranking code
shorter_bits: null  # further lengths from the same run; null is 16, 32 and 48, or none for a fine-tuned baseline
category_bits: 32  # of each class's code
use_boxes: false  # learn from labelled boxes where the data has them
finetune: false  # train the backbone too, on augmented images; this turns the cache off
codebook: null  # for search by words on the siglip2 backbone; null is the shipped one

fit:
  epochs: null  # without the held-out images; null is usual_epochs, or more for a small dataset
  usual_epochs: 20
  least_steps: null  # more epochs are run to reach this many steps; null is 400, or 0 if epochs is given
  keep_best: false  # go back to the epoch with the best held-out mAP
  batch_size: 64
  learning_rate: 2.0e-3
  backbone_rate: 2.0e-5  # when fine-tuning
  weight_decay: 0.05
  hold_out: 0.1  # the share that validates, calibrates and sets thresholds
  final_epochs: 6  # with the held-out images
  final_rate: 0.5  # their share of the learning rate
  held_repeats: 3  # how often each of those epochs shows a held-out image
