"""The reader interface (`base.Source`), and a file for each format that implements it."""
