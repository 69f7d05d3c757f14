"""A mirror of the run folder in MLflow. The files are the record, and the mirror can be rebuilt from them."""
