"""The compiled tree scorer."""
