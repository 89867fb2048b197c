"""From a 2-D image and options to a file, for any layout."""
