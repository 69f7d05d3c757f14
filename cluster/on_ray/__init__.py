"""The pool on Ray. Nothing outside this package imports Ray."""
