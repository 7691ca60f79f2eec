"""Parses the text of one YOLO label file."""

import re
from collections import Counter

from normvit.data.labels.boxes import bounding_box, number
from normvit.data.labels.object_collector import LabelledObject

# The start of a label line: a class number and four coordinates.
LINE = re.compile(rb"^\W*\d+(\.0*)?([ \t,;]+-?[\d.,]+([eE][-+]?\d+)?){4}", re.MULTILINE)
# Labelling tools let a box run a little over the edge. Past this, the numbers are not fractions.
_MAX_COORDINATE = 1.5


def parse(text: str, keypoint_values: int, changes: Counter[str]) -> list[tuple[int, list[float]]]:
    """Return each line's class number, and its box (centre x, centre y, width, height) or polygon.

    Args:
        text: The file's contents.
        keypoint_values: How many numbers follow each box in a pose data set, or 0.
        changes: Counts the lines whose keypoints or score are left out.
    """
    rows = []
    for at, line in enumerate(text.splitlines(), 1):
        line = line.partition("#")[0].strip(" \t\xa0,;")
        cells = line.split(";") if ";" in line else line.split() if len(line.split()) > 1 else line.split(",")
        try:
            if numbers := [number(cell.strip(', "')) for cell in cells if cell.strip()]:
                if not numbers[0].is_integer() or numbers[0] < 0:
                    raise ValueError(f"{cells[0]} is no class number")
                rows.append((int(numbers[0]), _coordinates(numbers[1:], keypoint_values, changes)))
        except ValueError as error:
            raise ValueError(f"in line {at}, {error}. A line is a class number, then a box or a polygon") from None
    return rows


def _coordinates(numbers: list[float], keypoint_values: int, changes: Counter[str]) -> list[float]:
    """Return the box or polygon among a line's numbers."""
    if keypoint_values and len(numbers) - 4 not in (0, keypoint_values, keypoint_values + 1):
        raise ValueError(f"there are {len(numbers)} numbers, and kpt_shape asks for {4 + keypoint_values}")
    if len(numbers) == 5 and not 0 <= numbers[4] <= 1:
        raise ValueError(
            f"the box is followed by {numbers[4]:g}, which is no score. Write a rotated box as its 4 corners"
        )
    if len(numbers) > 4 and (keypoint_values or len(numbers) == 5):
        changes[f"boxes come with {'keypoints' if keypoint_values else 'a score'}, which is not used"] += 1
        numbers = numbers[:4]
    if len(numbers) < 4 or len(numbers) % 2:
        raise ValueError(f"there are {len(numbers)} coordinates, which is neither a box nor a polygon")
    if max(map(abs, numbers)) > _MAX_COORDINATE:
        raise ValueError(f"the coordinate {max(numbers, key=abs):g} is not from 0 to 1. Divide by the image's size")
    return numbers


def in_pixels(name: str, coordinates: list[float], size: tuple[int, int]) -> LabelledObject:
    """Return a parsed box or polygon as an object of the class `name`, in an image of this size."""
    pixels = [value * size[i % 2] for i, value in enumerate(coordinates)]
    if len(pixels) > 4:
        return LabelledObject(name, bounding_box([pixels]), [pixels])
    x, y, width, height = pixels
    return LabelledObject(name, (x - width / 2, y - height / 2, x + width / 2, y + height / 2))
