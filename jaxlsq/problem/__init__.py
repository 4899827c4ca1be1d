"""Parameters, model structure, noise and losses: all that turns rows into a triangle."""
