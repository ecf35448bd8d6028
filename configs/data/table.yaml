# A CSV or TSV table of pictures and labels.
_target_: retrieval.data.loading.load_splits
format: table
root: ???  # a table, or the folder that holds them
train: null  # a file in root, or a value of the split column; null chooses by name
query: null  # held out from train, if the data has none
database: null  # the training images, if the data has none
images: null  # the pictures' folder, if it is in no usual place
separator: null  # between the labels in a cell: space, comma, semicolon, none or a character
encoding: null  # the code page of a table that is not Unicode, such as cp1252
labels_only: false  # do not look for the pictures, as when scoring ready-made codes
holdout: 0.2
seed: 0
