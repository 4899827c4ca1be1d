"""The public functions: validate, assemble, run."""
