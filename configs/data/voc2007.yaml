# PASCAL VOC2007.
_target_: retrieval.data.downloads.voc_splits
year: 2007
root: null  # a copy on disk; null downloads one into the cache folder
mirror: null  # an address to use in place of the publisher's
train: trainval
query: test
database: null
