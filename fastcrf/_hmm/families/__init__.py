"""The public emission families, one a file. `fastcrf.emissions` lists them."""
