"""The patch layout: a quadtree of patches, each a row of a low-rank matrix."""
