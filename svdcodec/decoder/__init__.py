"""From a file to a 2-D image, for any layout. Nothing here imports an encoder."""
