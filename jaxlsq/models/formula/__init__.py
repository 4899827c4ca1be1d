"""Formulas on tables, such as `"price ~ area + C(city)"`. Importing this loads formulaic."""

from jaxlsq.models.formula.model import Formula

__all__ = ["Formula"]
