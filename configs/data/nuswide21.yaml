# NUS-WIDE-21, from the list files that deep hashing papers share.
_target_: retrieval.data.presets.load_preset
name: NUS-WIDE-21
classes: 21
top: 5000  # the k of the mAP@k that papers print; null is the whole ranking
root: ???  # the folder of train.txt, test.txt and database.txt
images: null  # the pictures' folder, if it is in no usual place
labels_only: false  # do not look for the pictures, as when scoring ready-made codes
