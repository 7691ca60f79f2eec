"""The trainer: one loop for every task, on one device or many."""
