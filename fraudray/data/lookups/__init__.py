"""Dimension tables, joined to each transaction as they stood at its time."""
