"""Exact method 129: predict each sample of a tile from its neighbors, and code it under a modeled distribution."""
