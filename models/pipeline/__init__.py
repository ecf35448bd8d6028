"""The encoding pipeline: from files, through workers and a device, to results and the feature cache."""
