"""Class folders: `rose/1.jpg`, with or without split folders."""

from normvit.data.formats.class_folders.detect import matches as matches
