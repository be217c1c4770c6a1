"""`init`: a first spec for an unknown table."""
