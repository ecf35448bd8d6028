_target_: retrieval.data.loading.load_splits
format: voc
root: ???
train: train
query: val
