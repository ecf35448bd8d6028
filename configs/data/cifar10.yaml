# CIFAR-10, from the list files that deep hashing papers share.
_target_: retrieval.data.presets.load_preset
name: CIFAR-10
classes: 10
top: null  # the k of the mAP@k that papers print; null is the whole ranking
root: ???  # the folder of train.txt, test.txt and database.txt
images: null  # the pictures' folder, if it is in no usual place
labels_only: false  # do not look for the pictures, as when scoring ready-made codes
