"""From predictions to metrics. Imports no torch."""
