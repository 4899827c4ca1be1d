"""Least-squares fitting of pure JAX models."""
