"""Drafters that guess nothing themselves, but choose who does, and how deep."""
