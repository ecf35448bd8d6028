"""Finding copies: stored vectors shortlist pairs, keypoints align them, and their pixels decide."""
