# YOLO labels.
_target_: retrieval.data.loading.load_splits
format: yolo
root: ???  # the YAML file, or the dataset's folder
train: null  # a split of the YAML file, or a folder; null chooses by name
query: null  # held out from train, if the data has none
database: null  # the training images, if the data has none
holdout: 0.2
seed: 0
