"""Accuracy against peers, speed, and parity between devices."""
