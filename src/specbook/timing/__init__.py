"""Clocks, intervals and the costs of passes. It knows no concrete model or drafter."""
