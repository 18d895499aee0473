import matplotlib

matplotlib.use("agg")  # On a desktop, each figure would otherwise get a window.
