"""Facades: the clients, and all that touches threads, loops, clocks, files and the environment."""
