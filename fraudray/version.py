"""The release number, which manifests record."""

__version__ = "0.3.0"
