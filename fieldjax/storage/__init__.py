"""Model files: the schema of the present format, and a migration from each older one."""
