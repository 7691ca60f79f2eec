import subprocess
import sys

PROGRAM = """
import sys, normvit
print(*(normvit.check(data, out=sys.argv[1])["task"] for data in sys.argv[2:]), "torch" in sys.modules)
"""


def test_check_runs_without_importing_torch(colours, dense_data, tmp_path):
    words = [sys.executable, "-c", PROGRAM, tmp_path, colours, dense_data["mask-rcnn"], dense_data["semantic-fpn"]]
    done = subprocess.run(words, capture_output=True, text=True)
    assert done.stdout.split() == ["classification", "detection", "segmentation", "False"], done.stderr
