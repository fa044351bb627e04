"""Transformations of a traced function that both back ends share."""
