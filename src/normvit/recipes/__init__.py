"""Typed settings, the named recipes and the ablation studies. Data only: nothing here imports torch."""
