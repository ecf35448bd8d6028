"""From a dataset to the batches that training takes."""
