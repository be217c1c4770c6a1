"""Files to typed Arrow rows."""
