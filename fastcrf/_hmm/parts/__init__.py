"""Emissions put together from a family for each column, or group of columns."""
