"""What values mean beyond their type: versions, currencies, formats, derived columns and placeholders."""
