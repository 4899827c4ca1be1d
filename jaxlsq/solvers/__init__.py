"""Closed form, descent and trust region. They see triangles and costs, never storage."""
