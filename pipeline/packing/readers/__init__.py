"""The files that state labels: lists, tables and lists of classes."""
