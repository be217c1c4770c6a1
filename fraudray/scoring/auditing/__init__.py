"""Showing what a model saw: the whole feature table, and the account of one score."""
