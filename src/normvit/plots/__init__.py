"""Pictures. They draw on bare matplotlib figures, so no display or global state is involved."""
