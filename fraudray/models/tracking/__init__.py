"""MLflow: logging runs, registering model folders, and fetching them. Only plain files go in either direction."""
