"""Delta Lake and Iceberg tables: which files are live, and how their rows and columns are to be read."""
