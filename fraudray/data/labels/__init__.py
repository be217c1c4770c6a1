"""Labels that come apart from their transactions: reading them, joining them, and knowing when they are final."""
