"""`deyo tune`: a grid that writes a grid."""
