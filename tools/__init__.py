"""Programs that write the generated parts of the docs. They are not installed with fraudray."""
