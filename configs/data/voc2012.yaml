# PASCAL VOC2012.
_target_: retrieval.data.downloads.voc_splits
year: 2012
root: null  # a copy on disk; null downloads one into the cache folder
mirror: null  # an address to use in place of the publisher's
train: train
query: val
database: null
