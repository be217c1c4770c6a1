"""Single-file HTML reports."""
