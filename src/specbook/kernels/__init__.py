"""Products with a weight matrix, and the compiled code that makes them quick on a CPU."""
