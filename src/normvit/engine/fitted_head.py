"""Fits a classifier's last layer on frozen features, so that fine-tuning starts from a model that already works."""

import contextlib
from collections.abc import Sequence
from itertools import islice
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from normvit.adapt.batch_statistics import buffer_restorer, evaluating, measuring
from normvit.data.batches.cache import Reader
from normvit.data.batches.loader import loading
from normvit.data.batches.sampler import derive_seed, rank_within_class
from normvit.engine.job import Job
from normvit.engine.learner import Learner
from normvit.engine.machine import autocast
from normvit.tasks.classification.classifier import Classifier
from normvit_runtime.console import say
from normvit_runtime.prepared import PreparedImages

_MOST_IMAGES, _IMAGES_FOR_STATISTICS = 10_000, 512
_TRIAL_BATCHES, _MOST_HALVINGS = 2, 16


def fit_head(job: Job, model: nn.Module, known: list[int]) -> None:
    """Fit the classifier's last layer by logistic regression, keeping the weights of the classes in `known`.

    Batch statistics from other images can be far off, so unless they are frozen or some rows are known, the layer is
    also fitted after measuring them again. The fit with the lower held-out loss is kept.
    """
    layers = _last_layers(model)
    if not layers:
        return
    indices = _chosen_images(job)
    say(f"head     fitting on {len(indices):,} images")
    norms = [module for module in model.modules() if isinstance(module, _BatchNorm) and module.training]
    with evaluating(model):
        fits = _fits(job, model, layers, indices, known)
        if norms and not known:
            restore_buffers = buffer_restorer(model)
            with measuring(model, norms):
                _forward(job, model, indices[:_IMAGES_FOR_STATISTICS], least=2)
            refreshed = _fits(job, model, layers, indices, known)
            if fits and refreshed and refreshed[0].loss < fits[0].loss:
                fits = refreshed
            else:
                restore_buffers()
        for layer, fit in zip(layers, fits, strict=False):
            layer.weight.copy_(torch.from_numpy(fit.weight).view_as(layer.weight))
            layer.bias.copy_(torch.from_numpy(fit.bias))
        job.world.broadcast(model.state_dict().values())


@torch.no_grad()
def temper_head(job: Job, learner: Learner) -> None:
    """Halve the classifier's logits for as long as that clearly lowers the training loss.

    Where all images look alike, the fitted weights are large. Augmentation and batch statistics then move the features
    by more than the classes do, and the first gradients would undo what the backbone knows.
    """
    source, micro_batches = job.batches(), job.sampler.micro_batches(0, _TRIAL_BATCHES)
    batches = [source[micro_batch] for micro_batch in islice(micro_batches, _TRIAL_BATCHES)]
    layers = _last_layers(learner.objective.model)
    if not layers or any(job.world.gather(any(batch.content is None for batch in batches))):
        return
    parameters, loss = [parameter for layer in layers for parameter in layer.parameters()], learner.trial_loss(batches)
    for _ in range(_MOST_HALVINGS):
        torch._foreach_mul_(parameters, 0.5)
        before, loss = loss, learner.trial_loss(batches)
        if not loss < 0.95 * before:
            torch._foreach_mul_(parameters, 2.0)
            return


def _last_layers(model: Any) -> list[Any]:
    """Return the model's final linear layers (a distilled DeiT has two), or none if one lacks a bias."""
    found, layers = model.get_classifier(), []
    for classifier in found if isinstance(found, tuple | list) else [found]:
        layers += [part for part in classifier.modules() if isinstance(part, nn.Linear | nn.Conv2d)][-1:]
    return layers if all(layer.bias is not None for layer in layers) else []


def _chosen_images(job: Job) -> list[int]:
    """Return the shuffled indices of the images to fit on. A large set is cut down, rare classes last."""
    shuffled = _shuffled(job)
    return shuffled[np.isin(shuffled, rarest_first(job)[:_MOST_IMAGES])].tolist()


def rarest_first(job: Job) -> np.ndarray:
    """Return the training images' indices with their classes in turn, so that any first part keeps the rare ones."""
    shuffled = _shuffled(job)
    return shuffled[np.argsort(rank_within_class(job.train.strata()[shuffled]), kind="stable")]


def _shuffled(job: Job) -> np.ndarray:
    return np.random.RandomState(derive_seed(job.settings.seed, "head")).permutation(len(job.train))


def _forward(job: Job, model: nn.Module, indices: Sequence[int], least: int = 1) -> list[Any]:
    """Run the model on the readable images, skipping batches of fewer than `least`, and return their targets."""
    task, device, targets = job.task, job.world.device, []
    size = max(least, min(job.sampler.micro_batch_size, task.pipeline.batch_size))
    requests = [list(indices[start : start + size]) for start in range(0, len(indices), size)]
    images = PreparedImages(Reader(job.train, task.pipeline.min_side), task.pipeline.prepare)
    with loading(images, requests, job.settings.workers or 0) as batches:
        for batch in batches:
            if len(readable := [image for image in batch if not image.error]) >= least:
                pixels = torch.cat([torch.from_numpy(task.pipeline.as_batch(image.inputs)) for image in readable])
                with autocast(device, job.settings.precision):
                    model(pixels.to(device))
                targets += [image.target for image in readable]
    return targets


def _fits(job: Job, model: nn.Module, layers: list[Any], indices: list[int], known: list[int]) -> list[Any]:
    """Return a `LinearFit` for each layer, from all ranks' features, or none if those are not finite."""
    seen: dict[nn.Module, list[np.ndarray]] = {layer: [] for layer in layers}

    def note(layer: nn.Module, inputs: tuple[Tensor, ...]) -> None:
        features = inputs[0].movedim(1, -1) if isinstance(layer, nn.Conv2d) else inputs[0]
        seen[layer].append(features.float().reshape(len(features), -1, features.shape[-1]).mean(1).cpu().numpy())

    with contextlib.ExitStack() as hooks:
        for layer in layers:
            hooks.enter_context(layer.register_forward_pre_hook(note))
        own_targets = _forward(job, model, indices[job.world.rank :: job.world.size])
    parts = job.world.gather((own_targets, list(seen.values())))
    targets = [target for part, _ in parts for target in part]
    batches = [[batch for _, part in parts for batch in part[index]] for index in range(len(layers))]
    if not all(each and all(np.isfinite(batch).all() for batch in each) for each in batches):
        return []

    def fit(layer: Any, features: list[np.ndarray]) -> Any:
        rows = torch.column_stack([layer.weight.flatten(1), layer.bias]).cpu().numpy()
        assert isinstance(job.task, Classifier)
        return job.task.fit_head(np.concatenate(features), targets, job.settings, {i: rows[i] for i in known})

    return job.world.on_main(lambda: list(map(fit, layers, batches)))
