"""The benchmarks: their races, their reports, and the runs recorded for the book."""
