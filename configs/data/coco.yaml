# COCO JSON.
_target_: retrieval.data.loading.load_splits
format: coco
root: ???  # a JSON file, or the folder that holds them
train: null  # a file in root, or a word of its name; null chooses by name
query: null  # held out from train, if the data has none
database: null  # the training images, if the data has none
images: null  # the pictures' folder, if it is in no usual place
holdout: 0.2
seed: 0
