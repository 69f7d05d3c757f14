"""`deyo doctor`: is this machine fit to run a grid? It needs no data, no download, and neither Ray nor MLflow."""
