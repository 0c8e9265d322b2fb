"""One module to a wire dialect."""
