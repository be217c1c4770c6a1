"""A team's tables: finding, reading and typing their rows and labels, and where results are stored."""
