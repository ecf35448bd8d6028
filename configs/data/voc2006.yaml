# PASCAL VOC2006.
_target_: retrieval.data.downloads.voc_splits
year: 2006
root: null  # a copy on disk; null downloads one into the cache folder
mirror: null  # an address to use in place of the publisher's
train: trainval
query: test
database: null
