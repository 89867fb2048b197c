"""The exact layout: independently coded lossless tiles."""
