"""The tuned kernel: products and layers that numba compiles for this CPU. Chapter 15."""
