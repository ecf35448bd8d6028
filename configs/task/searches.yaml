# Compare a collection's searches in quality and time: each query image against the others.
_target_: retrieval.evaluation.tasks.searches.compare_searches
k: 20  # the first screen of results, which is also what is timed
clusters: 1  # the nearest clusters that may answer each region
reach: 1.0  # scales the clusters' geodesic thresholds
