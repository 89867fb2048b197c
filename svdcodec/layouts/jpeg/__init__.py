"""The `jpeg` layout: a JPEG file, recompressed so that its bytes can be restored."""
