"""Class folders: `rose/1.jpg`, with or without split folders."""
