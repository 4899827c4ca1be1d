"""`fit_many`: sorting its arguments, and solving a batch in stages or as one global fit."""
