"""Pixel arithmetic, and its loops for the CPU and for CUDA."""
