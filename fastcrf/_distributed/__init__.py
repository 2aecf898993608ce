"""Partitions that stay on the workers of a Dask cluster, and how a bag is read into them."""
