"""The tensor layout: a grid of independently coded N-dimensional blocks."""
