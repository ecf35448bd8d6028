"""A training epoch on cached features, beside the barest PyTorch loop over the same head and losses."""

import copy
import tempfile
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path
from queue import SimpleQueue

import torch
from measuring import Contenders
from pytorch_lightning import Callback

from retrieval.common.devices import has_fast_bfloat16
from retrieval.data.batching.data_module import TrainingData
from retrieval.data.scenes import scene_dataset
from retrieval.models.module import HashingModule
from retrieval.models.network.whole_network import Network
from retrieval.models.pipeline.cache import FeatureCache
from retrieval.models.schedule import FitSettings, Schedule
from retrieval.models.stored import read_description
from retrieval.settings import configure
from retrieval.training.reading import read_once
from retrieval.training.run import _quiet_lightning, _trainer, batch_source
from retrieval.training.run_folder import RunFolder

ENDLESS = {"epochs": 10_000, "least_steps": 0, "hold_out": 0.0}


class Gate(Callback):
    """Holds one run before each epoch, so that an epoch has its logs and checkpoint but not the set-up."""

    def __init__(self) -> None:
        self.waiting, self.go = SimpleQueue(), SimpleQueue()

    def on_train_epoch_start(self, *_: object) -> None:
        self.waiting.put(True)
        if not self.go.get():
            raise CancelledError


def contenders(images: int, model: Path, device: str) -> Contenders:
    """A new network with the settings of this model. Each call gives the epoch's mean loss."""
    torch.manual_seed(0)
    settings, dataset, where = read_description(model).settings, scene_dataset(images), torch.device(device)
    network, fit = Network(settings, len(dataset.classes)).to(where), FitSettings(**settings["fit"] | ENDLESS)
    cache = FeatureCache(network.backbone, network.proposer, network.head.reads)
    dataset, known = read_once(dataset, cache, where)
    source = batch_source(dataset, known, network, cache, 4 * 10**9)
    schedule = Schedule(fit, dataset.labels, seed=0)
    data = TrainingData(source, schedule.rows_of, schedule.held, fit.batch_size, False, workers=0, seed=0)
    module = HashingModule(network, schedule, dataset.labels, seed=0).to(where)
    module.prepare(data)
    head, steps = copy.deepcopy(network.head).train(), max(1, images // fit.batch_size)

    with tempfile.TemporaryDirectory() as folder, _quiet_lightning(), ThreadPoolExecutor(1) as thread:
        cfg = configure("train", "trainer.enable_progress_bar=false", output=folder)
        trainer, gate = _trainer(cfg, RunFolder(cfg, dataset), module), Gate()
        trainer.callbacks.append(gate)
        fitting = thread.submit(trainer.fit, module, datamodule=data)
        fitting.add_done_callback(lambda _: gate.waiting.put(False))

        def ours() -> float:
            module.loss_sum.zero_()
            gate.go.put(True)
            if not gate.waiting.get():
                fitting.result()
            return module.loss_sum.item() / steps

        try:
            if not gate.waiting.get():
                fitting.result()
            yield "Lightning", ours
        finally:
            gate.go.put(False)

    everything = source.batcher(list(range(images)))
    features = everything.inputs.to(where)
    targets = [part.to(where) if torch.is_tensor(part) else part for part in everything.targets]
    optimizer = torch.optim.AdamW(head.parameters(), fit.learning_rate * schedule.rate_factor(1), fused=True)

    def plain() -> float:
        total = torch.zeros((), device=where)
        for rows in torch.randperm(images, device=where).split(fit.batch_size)[:steps]:
            wanted = everything.targets._make(
                part[rows] if torch.is_tensor(part) else part for part in targets
            )
            with torch.autocast(where.type, torch.bfloat16, enabled=has_fast_bfloat16(where)):
                predicted = head.predict(features._make(part[rows] for part in features), wanted)
                loss = sum(head.losses(predicted, wanted).values())
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            total += loss.detach()
        return total.item() / steps

    with ThreadPoolExecutor(1) as thread:  # As ours is: steps are a tenth slower off the main thread.
        yield "plain PyTorch loop", lambda: thread.submit(plain).result()
