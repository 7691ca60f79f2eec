import logging

from samples import TINY, class_folders

import normvit


def test_the_logger_silences_progress_and_then_warnings(tmp_path, capfd):
    data, logger, said = class_folders(tmp_path / "data", 3), logging.getLogger("normvit"), {}
    (data / "red/bad.png").write_bytes(b"not an image")
    try:
        for level in (logging.INFO, logging.WARNING, logging.ERROR):
            logger.setLevel(level)
            normvit.train(data, tmp_path / str(level), **TINY | {"epochs": 1})
            out, said[level] = capfd.readouterr()
            assert out == ""
    finally:
        logger.setLevel(logging.INFO)
    assert "epoch 1/1" in said[logging.INFO] and "bad.png" in said[logging.WARNING]
    assert all(line.startswith("warning: ") for line in said[logging.WARNING].splitlines())
    assert said[logging.ERROR] == ""
