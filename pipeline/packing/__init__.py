"""Writing a packed dataset from archives and folders."""
