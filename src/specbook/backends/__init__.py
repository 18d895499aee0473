"""What does the arithmetic: PyTorch on any device, our own kernel on a CPU, graphs on CUDA."""
