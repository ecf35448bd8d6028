# The list files of deep hashing papers.
_target_: retrieval.data.loading.load_splits
format: lists
root: ???  # the folder of train.txt, test.txt and database.txt
train: null  # a file in root; null chooses by name
query: null  # held out from train, if the data has none
database: null  # the training images, if the data has none
images: null  # the pictures' folder, if it is in no usual place
labels_only: false  # do not look for the pictures, as when scoring ready-made codes
holdout: 0.2
seed: 0
