"""Every verb's options, each declared once for the command line, the Python API and the manifest.

Only the standard library is imported here, so that `--help` stays quick.
"""
