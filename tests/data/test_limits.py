"""Past a limit the refusal needs no memory, and what users bring passes."""

import os

import pytest
from PIL import Image
from processes import Command

# Allows 600 MB beyond what the imports took.
CAP = """
import resource, psutil
limit = psutil.Process().memory_info().vms + (600 << 20)
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
"""


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("labels.json", 2 << 30, "the limit for such a file is 1,024 MiB"),
        ("labels.csv", 1 << 30, "the limit for such a file is 512 MiB"),
        ("labels.json", lambda: b"[" * 200_000, "nested too deeply"),
        ("labels.json", lambda: b"[" + b"{}," * 21_000_000, "over the limit"),
    ],
)
def test_labels_past_a_limit(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content() if callable(content) else b"")
    if not callable(content):
        os.truncate(tmp_path / name, content)
    command = Command("check", tmp_path / name, prelude=CAP)
    assert command.wait() == 2 and message in command.err


def test_a_100_megapixel_photo_passes_and_a_bomb_does_not(trained, tmp_path):
    Image.new("RGB", (12_000, 8_400), (40, 200, 40)).save(tmp_path / "photo.jpg")
    Image.new("1", (17_000, 17_000)).save(tmp_path / "bomb.png")
    for name, size in (("dot", (1, 1)), ("strip", (60_000, 1))):
        Image.new("RGB", size, (40, 200, 40)).save(tmp_path / f"{name}.png")
    command = Command("predict", trained, tmp_path, prelude=CAP).succeeds()
    assert command.out.count("green") == 3 and "bomb.png: over the limit of 256 megapixels" in command.err
