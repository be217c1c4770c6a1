"""What `train`, `tune` and `compare` do with feature rows, apart from running it on Ray."""
