"""Local and remote paths, locks, and all-or-nothing publishing."""
