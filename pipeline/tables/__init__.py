"""From stored results to tables. Imports no torch."""
