# A folder for each class.
_target_: retrieval.data.loading.load_splits
format: folders
root: ???  # the folder of class folders, or of train and val
train: null  # a folder in root; null chooses by name
query: null  # held out from train, if the data has none
database: null  # the training images, if the data has none
holdout: 0.2
seed: 0
