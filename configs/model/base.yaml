# What every model has. It is not a model by itself.
defaults:
  - backbone: convnext_tiny
  - _self_

name: ???
bits: 64  # of the semantic code, and at most of the ranking code
shorter_bits: [16, 32, 48]  # further lengths of semantic code from the same run
category_bits: 32  # of each class's code
use_boxes: false  # learn from labelled boxes where the data has them
finetune: false  # train the backbone too, on augmented images; this turns the cache off
codebook: null  # for search by words on the siglip2 backbone; null is the shipped one

fit:
  epochs: 20  # without the held-out images
  least_steps: 400  # a small dataset gets more epochs, to reach this many steps
  batch_size: 64
  learning_rate: 2.0e-3
  backbone_rate: 2.0e-5  # when fine-tuning
  weight_decay: 0.05
  hold_out: 0.1  # the share that validates, calibrates and sets thresholds
  final_epochs: 6  # with the held-out images
  final_rate: 0.5  # their share of the learning rate
  held_repeats: 3  # how often each of those epochs shows a held-out image
