"""`deyo report`: one HTML page that shows the results and explains them. Imports no torch."""
