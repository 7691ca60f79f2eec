"""The Python API, and the only place that wires the parts together."""
