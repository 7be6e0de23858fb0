"""Runs under real engines, a real cluster and other kernels."""
