defaults:
  - data: scenes
  - model: default
  - trainer: default
  - logger: default
  - callbacks: none
  - _self_
  - experiment: null
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

output: runs/${model.name}  # the same command resumes an unfinished run here
overwrite: false  # whether to replace a model there that had other settings or labels
seed: 0
warm_start: null  # a trained model to start from; it may have other classes
trust_code: false  # whether that model may import a head of its own
tune: false  # leave out a quarter of the training images, for `evaluate.py tune=true`
device: null  # null is CUDA where there is one
cache: true  # keep proposals and frozen feature maps on disk
memory_gb: 4  # how much of the cache to keep in memory, on each machine; a GPU holds all of it if it can
workers: 0  # loader processes; worth having when fine-tuning on a GPU

hydra:
  output_subdir: null
  run:
    dir: .
