"""gepgpu's kernels on NumPy arrays. Importing the package itself does not load Numba."""
