"""Holds out validation images, and records which images a run used."""
