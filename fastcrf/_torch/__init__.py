"""The operators and back ends behind `fastcrf.torch`."""
