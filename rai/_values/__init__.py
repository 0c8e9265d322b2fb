"""Values: what the other floors pass to each other. Nothing here acts on the world."""
