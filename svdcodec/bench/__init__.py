"""svdcodec beside other codecs, on the user's own images."""
