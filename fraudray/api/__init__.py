"""The public verbs, each of which reads as the list of its stages, and the command line over them."""
