"""Launchers for the papers' experiments and the benchmarks: python -m experiments.NAME"""
