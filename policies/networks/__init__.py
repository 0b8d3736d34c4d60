"""The built-in networks. `registry` lists them without importing torch."""
