"""Reads and writes users' tables, images and .pot files. There is no mathematics here."""
