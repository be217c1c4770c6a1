"""Measures of scores against their labels."""
