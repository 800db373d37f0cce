"""Fuzz targets for the parsers: `python -m conformance.fuzz --help`."""
