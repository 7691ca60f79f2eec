"""Tables that give each image one class or several."""

from normvit.data.formats.label_table.detect import matches as matches
