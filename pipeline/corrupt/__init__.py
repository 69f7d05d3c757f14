"""`deyo corrupt`: a packed dataset of clean images becomes one of corrupted images."""
