"""Published scores joined to their labels, ready to be measured."""
