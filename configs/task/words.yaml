# Search by words through stored codes, beside whole-image search on the same network.
_target_: retrieval.evaluation.tasks.words.evaluate_words
images: query  # or all, for a dataset that has no splits
classes: null  # a list of names; null is every class
least: 3  # images that a class needs to be scored
least_pair: 6  # the same for a pair of classes
captions: null  # a JSON file of captions, scored in place of the dataset
skip: 0  # so many of its images, in the order of their names
