"""Decides, once for a whole set, what the values of its masks mean."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from normvit.data.discovery.class_lists import ClassList, distinct_names
from normvit.data.masking.levels import soft_levels
from normvit.data.masking.published import voc_colours
from normvit.data.masking.survey import Survey, Totals
from normvit_runtime.console import some_of
from normvit_runtime.errors import NormvitError
from normvit_runtime.masks.colours import bands_of
from normvit_runtime.read_options import NOTHING, Channel, MaskMeaning

_MAX_COLOURS, _MAX_CLASSES = 256, 2**15 - 1
# Grey levels chosen to be told apart by eye are at least this far apart. Class numbers are not.
_MIN_STEP = 16
_VOID_NAMES = ("void", "ignore", "__ignore__")


class MeaningFinder:
    """Works out which mask value or colour is which class, from the masks and any class list."""

    def __init__(self, survey: Survey, listed: ClassList | None, ignore_index: int | None) -> None:
        self.survey, self.listed, self.ignore_index, self.root = survey, listed, ignore_index, survey.source.root
        self.names, self.notes = listed.names if listed else [], list[str]()

    def find(self) -> MaskMeaning:
        """Return which class each mask value or colour stands for, and add what was assumed to `notes`."""
        channel = self.survey.channel()
        if self.listed and self.listed.colours and any(f.palette is not None for f in self.survey.stats.values()):
            channel = "colour"
        totals = self.survey.totals(channel)
        present = sorted(totals.pixels)
        as_listed = self.listed and {*present} <= {*(self.listed.colours or self.listed.values or ()), 255}
        in_range = channel == "value" and len(self.names) > 2 and {*present} <= {*range(len(self.names) + 1), 255}
        exact = (as_listed or in_range) and not self.survey.lossy
        levels = None if exact else soft_levels(totals, channel == "colour", self.survey.lossy)
        if self.survey.lossy and (not levels or (len(levels) == 1 and len(present) > 1)):
            raise NormvitError(
                f"The masks under {self.root} are JPEG, which blurs their values, and they are not drawn in levels "
                "far enough apart to be restored. Save masks as PNG."
            )
        codes = levels or present
        meaning = (
            self._from_colours(codes, totals) if channel == "colour" else self._from_values(channel, codes, totals)
        )
        if levels:
            self.notes.append(f"the masks have soft edges, so a pixel takes the nearest of {len(levels)} levels")
        if not 0 < len(meaning.values) <= _MAX_CLASSES:
            raise NormvitError(
                f"The masks under {self.root} have {len(meaning.values)} classes. Check them and --ignore-index."
            )
        seen = any(value in meaning.ignored for value in codes)
        return dataclasses.replace(meaning, nearest=bool(levels), ignored_seen=seen)

    def _from_values(self, channel: Channel, present: list[int], totals: Totals) -> MaskMeaning:
        """Return the meaning of masks that hold these class numbers or grey levels."""
        names, ignored = self.names, self.ignore_index
        used = [value for value in present if value != ignored]
        stated = self.listed.values if self.listed else None
        if ignored != 255 and 255 in used and {*used} <= {0, 255} and len(names) <= 2:
            return _meaning(channel, (0, 255), ["background", "foreground"][: 2 - len(names)] + names, ignored)
        if stated and stated != list(range(len(stated))):
            is_class = 255 in stated and names[stated.index(255)].lower() not in _VOID_NAMES
            return _meaning(channel, stated, names, ignored if ignored is not None or is_class else 255)
        if len(used) > 1 and np.diff(used).min() >= _MIN_STEP and len(names) in (0, len(used)):
            if ignored is None and 255 in used:
                self.notes.append(
                    f"the masks are in grey levels {some_of(used)}, so 255 is a class; --ignore-index 255 leaves it out"
                )
            return _meaning(channel, used, names or list(map(str, used)), ignored)
        if ignored is None and len(names) <= 255:
            ignored = 255
            if 2 * totals.pixels[255] > totals.pixels.total():
                self.notes.append(
                    f"{totals.pixels[255] / totals.pixels.total():.0%} of the pixels are 255 and are ignored. "
                    f"If 255 is a class, add --ignore-index {NOTHING}"
                )
        if ignored == NOTHING and 255 in present and 0 < len(names) <= 255:
            return _meaning(channel, [*range(len(names) - 1), 255], names, ignored)
        # A list with no line for the ignored 0 starts at 1.
        first = int(ignored == 0 and len(names) in present)
        values = range(first, first + len(names)) if names else present
        return _meaning(channel, values, names or list(map(str, present)), ignored)

    def _from_colours(self, present: list[int], totals: Totals) -> MaskMeaning:
        """Return the meaning of masks that are drawn in these colours."""
        if self.listed and self.listed.colours:
            voids = (c for c, name in zip(self.listed.colours, self.names, strict=True) if name.lower() in _VOID_NAMES)
            return self._colour_meaning(self.listed.colours, self.names, next(voids, None))
        clash = self.survey.palette_clash()
        most = max(len(stats.stored.codes) for stats in self.survey.stats.values())
        if clash and len(present) > max(4 * most, 32):
            raise NormvitError(
                f"{clash[0]} and {clash[1]} have different palettes, and the set has {len(present):,} colours, so "
                "neither index nor colour tells a class. Save the masks with one palette, or in grey."
            )
        if len(present) > _MAX_COLOURS or (len(present) > 16 and 4 * totals.flat.total() < totals.pixels.total()):
            raise NormvitError(
                f"The masks under {self.root} are in colour, and too many colours to be classes, as in "
                f"{totals.examples[present[-1]]}. Save them in one flat colour a class, or as class numbers."
            )
        if clash:
            self.notes.append(f"{clash[0]} and {clash[1]} have different palettes, so the classes go by colour")
        names, void = self.names, voc_colours([255])[0]
        if names and {*present} <= {*voc_colours(range(len(names))), void}:
            return self._colour_meaning(voc_colours(range(len(names))), names, void)
        used_bands = np.flatnonzero(bands_of(present).any(0)).tolist()
        if len(used_bands) == 1 and bands_of(present).max() < len(names):
            return self._colour_meaning([value << 16 - 8 * used_bands[0] for value in range(len(names))], names, None)
        if len(present) == 2 and present[0] == 0 and len(names) in (1, 2):
            return self._colour_meaning(present, ["background", *names][-2:], None)
        if self.listed:
            self.notes.append(
                f"{self.listed.file} gives no colours, so its names are not used; write lines as name,r,g,b"
            )
        return self._colour_meaning(present, [f"#{colour:06x}" for colour in present], void)

    def _colour_meaning(self, colours: Sequence[int], names: Sequence[str], void: int | None) -> MaskMeaning:
        """Map each colour but `void` to a class. --ignore-index, if given, is the index of the colour to ignore."""
        if self.ignore_index is not None and self.ignore_index != 255:
            void = colours[self.ignore_index] if 0 <= self.ignore_index < len(colours) else None
        return _meaning("colour", colours, names, void)


def _meaning(channel: Channel, values: Sequence[int], names: Sequence[str], ignored: int | None) -> MaskMeaning:
    """Return a class for each value but the ignored one. A name that repeats gets its value appended."""
    kept = distinct_names({value: name for value, name in zip(values, names, strict=True) if value != ignored})
    left_out = () if ignored is None or ignored == NOTHING else (ignored,)
    return MaskMeaning(channel, tuple(kept), tuple(kept.values()), left_out)
