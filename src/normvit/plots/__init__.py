"""Plots, drawn without pyplot so that they need no display and no global state."""
