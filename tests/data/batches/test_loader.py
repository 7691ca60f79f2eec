import random

from normvit.data.batches.loader import TrainingBatches
from normvit.data.batches.sampler import MicroBatch


class Draws:
    collate = list

    def __call__(self, image, target):
        return random.random()


def test_each_image_is_augmented_by_its_own_seed():
    batches = TrainingBatches(lambda index: (None, None), Draws())
    first, second, again = batches[MicroBatch([0, 1, 2], [5, 6, 5], 1.0)].content
    assert first == again != second
