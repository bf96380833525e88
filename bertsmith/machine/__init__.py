"""This machine and this process: its GPUs, its worker processes and the start of TensorFlow."""
