"""Checks of each file and each day that a scoring run reads. docs/reference/checks.md describes them."""
