"""Everything that exists only for speed. Nothing here defines what a model computes.

Each fast path is used only while it stands for the plain one: see `trial.py`.
"""
