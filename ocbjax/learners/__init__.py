"""Everything that learns a policy or a recommender."""
