# Any format, told from the path: also LabelMe, CVAT and Label Studio.
_target_: retrieval.data.loading.load_splits
format: null  # or one that `retrieval inspect` names
root: ???  # a label file, or the dataset's folder
train: null  # a split of the data; null chooses by name
query: null  # held out from train, if the data has none
database: null  # the training images, if the data has none
images: null  # the pictures' folder, if it is in no usual place
holdout: 0.2
seed: 0
