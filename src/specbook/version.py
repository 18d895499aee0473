"""The package's version. Each chapter's install cell asks for the one that stamped it."""

__version__ = "0.3.0"
