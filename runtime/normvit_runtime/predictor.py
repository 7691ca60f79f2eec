"""The object that `load` returns, which runs a model on files, folders, videos and images in memory."""

import itertools
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Unpack

import numpy as np
from PIL import Image

from normvit_runtime.backends import Backend
from normvit_runtime.card import Card
from normvit_runtime.cores import usable_cores
from normvit_runtime.errors import NormvitError, OutOfMemory, UnreadableImage
from normvit_runtime.images.reader import reduced
from normvit_runtime.inputs.arrays import read_input
from normvit_runtime.inputs.feed import Feed, Input
from normvit_runtime.prepared import Prepared, SkippedImages
from normvit_runtime.result import Result
from normvit_runtime.tasks.pipeline import Pipeline
from normvit_runtime.tasks.prediction import Prediction
from normvit_runtime.writers.options import Options, check_options, writing

# A batch holds its frames at full size until they are drawn.
_MAX_VIDEO_BATCH = 4


class Predictor:
    """A loaded model, as `load` returns it."""

    def __init__(self, pipeline: Pipeline, backend: Backend) -> None:
        self.pipeline, self.backend = pipeline, backend

    @property
    def card(self) -> Card:
        """The model's task, classes and preprocessing."""
        return self.pipeline.card

    @property
    def classes(self) -> list[str]:
        return self.card.classes

    def predict(self, images: Any, **options: Unpack[Options]) -> list[dict[str, Any]]:
        """Return a dict for each image or video frame, in order. An unreadable one has only `path` and `error`.

        Args:
            images: A file, folder, glob, video, image file's bytes, PIL image, array or tensor, or an iterable of them.
            **options: Any of these.
                batch_size: Images at once.
                strict: Raise at an unreadable image.
                min_score: Replaces each class's own threshold, for objects or for several labels. Objects below it
                    are left out of the results and overlays. The COCO file also keeps those above 0.05.
                out: A folder for overlays and masks.
                coco: A COCO result file to write.
                image_ids: The annotation file that gives those results' image and category ids.
                yolo: A new folder for YOLO labels and copies of the images.
                labelme: The same for LabelMe.
        """
        return [result.as_dict() for result in self._results(Feed(images, self.card.decoding), options)]

    def stream(self, images: Any, **options: Unpack[Options]) -> Iterator[dict[str, Any]]:
        """Yield the dicts of `predict` as they are ready. A generator, such as a camera's, may be endless.

        Args:
            images: As for `predict`. An iterable other than a list is read one image at a time, or `batch_size`.
            **options: As for `predict`.
        """
        return (result.as_dict() for result in self.results(images, **options))

    def results(self, images: Any, **options: Unpack[Options]) -> Iterator[Result]:
        """Yield a `Result` for each image as it is ready: its path, and its prediction or why it was unreadable.

        Args:
            images: As for `stream`.
            **options: As for `predict`.
        """
        feed = Feed(images, self.card.decoding, is_lazy=True)
        if not feed.is_list and options.get("batch_size") is None:
            options["batch_size"] = 1
        return self._results(feed, options)

    def _results(self, feed: Feed, options: Options) -> Iterator[Result]:
        check_options(options, self.pipeline)
        skipped = SkippedImages(options.get("strict", False))
        pipeline = self.pipeline.down_to(options.get("min_score"), self.backend)
        with writing(options, feed, self.pipeline) as write:
            for batch in self._batches(feed, options.get("batch_size")):
                skipped.note(image.error for image in batch if image.error)
                inputs = [image.inputs for image in batch if not image.error]
                predictions = iter(self._predict_prepared(pipeline, inputs))
                for entry, _, _, error in batch:
                    yield Result(entry.path, error=error) if error else write(entry, next(predictions))

    def embed(self, images: Any, *, batch_size: int | None = None) -> np.ndarray:
        """Return float32 features in (images, features). An unreadable image raises, to keep the rows in order.

        Args:
            images: As for `predict`.
            batch_size: Images at once.
        """
        rows = []
        for batch in self._batches(Feed(images, self.card.decoding), batch_size):
            if errors := [image.error for image in batch if image.error]:
                raise UnreadableImage(f"Cannot embed {errors[0]}. Mend it, or leave it out.")
            rows.append(self._embed_prepared([image.inputs for image in batch]))
        if not rows:
            raise NormvitError("There are no images to embed.")
        return np.concatenate(rows)

    def prediction_for(self, image: Image.Image) -> Prediction:
        """Return the `Prediction` for one decoded image.

        Args:
            image: Upright RGB.
        """
        return self._predict_prepared(self.pipeline, [self.pipeline.prepare(image)])[0].above(None)

    def _predict_prepared(self, pipeline: Pipeline, inputs: list[Any]) -> list[Prediction]:
        try:
            return list(pipeline.predict(self.backend, inputs)) if inputs else []
        except MemoryError as error:
            raise OutOfMemory("Out of memory. Lower --batch-size.") from error

    def _embed_prepared(self, inputs: list[Any]) -> np.ndarray:
        raise NormvitError("An exported file gives no features. Load the run that it came from to embed images.")

    def _batches(self, feed: Feed, size: int | None) -> Iterator[list[Prepared]]:
        """Yield batches of decoded, resized images. Each image's `key` is the `Input` that it was read from."""
        pipeline, entries = self.pipeline, iter(feed)
        if size is None:
            size = min(pipeline.batch_size, _MAX_VIDEO_BATCH) if feed.has_video else pipeline.batch_size
        if size < 1:
            raise NormvitError("--batch-size must be at least 1.")
        # For one image, a pool of threads would cost more than it saves.
        while len(batch := list(itertools.islice(entries, size))) == 1:
            yield [self._prepare(batch[0])]
        if not batch:
            return
        with ThreadPoolExecutor(min(usable_cores(), 8)) as pool:
            while batch:
                yield list(pool.map(self._prepare, batch))
                batch = list(itertools.islice(entries, size))

    def _prepare(self, entry: Input) -> Prepared:
        pipeline, image = self.pipeline, entry.image
        if isinstance(image, np.ndarray) and (ready := pipeline.prepare_array(image)) is not None:
            return Prepared(entry, ready, None, None)
        try:
            # The feed has already made any PIL image upright RGB.
            if isinstance(image, Image.Image):
                image = reduced(image, pipeline.min_side)
            else:
                image = read_input(image, pipeline.min_side, self.card.decoding)
        except UnreadableImage as error:
            return Prepared(entry, None, None, str(error))
        try:
            return Prepared(entry, pipeline.prepare(image), None, None)
        except MemoryError as error:
            raise OutOfMemory("Out of memory while resizing an image. Lower --tile or --img-size.") from error
