"""The table that ships with the package."""
