"""Saving fits, and loading them."""
