"""What follows from a finished fit."""
