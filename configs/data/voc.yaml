# PASCAL VOC annotations, or a labelling tool's export of them.
_target_: retrieval.data.loading.load_splits
format: voc
root: ???  # the folder that holds Annotations, or the XML files
train: null  # a list in ImageSets, or a folder; null chooses by name
query: null  # held out from train, if the data has none
database: null  # the training images, if the data has none
images: null  # the pictures' folder, if it is in no usual place
holdout: 0.2
seed: 0
