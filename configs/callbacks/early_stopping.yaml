# @package _global_
callbacks:
  early_stopping:
    _target_: pytorch_lightning.callbacks.EarlyStopping
    monitor: held_out/map
    mode: max
    patience: 5
model:
  fit:
    keep_best: true
    final_epochs: 0
