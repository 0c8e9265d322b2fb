"""Models: how a turn is asked for and read back, in each provider's dialect. All pure."""
