"""What the user declares: the spec of a table, and the options of each verb."""
