# Generated scenes of eight classes, with boxes.
_target_: retrieval.data.scenes.scene_splits
train: 400  # how many pictures
query: 100
seed: 0
root: null  # where to write them; null is the cache folder
