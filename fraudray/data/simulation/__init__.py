"""Seeded generators of labelled transactions, for the demo, the docs and the tests."""
