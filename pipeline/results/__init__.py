"""From predictions to metrics and tables. Imports no torch."""
