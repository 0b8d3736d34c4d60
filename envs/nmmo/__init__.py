"""Neural MMO 2.1.2 (Suarez et al., 2023). Only `upstream/` imports the `nmmo` package."""
