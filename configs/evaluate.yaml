defaults:
  - data: scenes
  - task: hashing
  - _self_
  - override hydra/hydra_logging: none
  - override hydra/job_logging: none

trained: null  # a training run's folder, or a sweep's; null is the shipped model
output: runs/evaluation/${now:%Y-%m-%d_%H-%M-%S}
seed: 0
trust_code: false  # whether the model may import a head of its own
tune: false  # query with the quarter of the training images that `train.py tune=true` left out
cache: true  # keep proposals and feature maps on disk
device: null  # null is CUDA where there is one

codes: null  # an .npz or .mat file of codes and labels, or a folder of .npy files, scored in place of a model and a dataset
code_file:  # only for what that file leaves ambiguous
  query_codes: null  # the name of each array
  database_codes: null
  query_labels: null
  database_labels: null
  packed: null  # true: each value holds eight bits or more
  threshold: null  # a value above it is a set bit

hydra:
  output_subdir: null
  run:
    dir: .
