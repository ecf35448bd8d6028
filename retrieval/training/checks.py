"""A setting has an effect, or is refused."""

from typing import Any

from omegaconf import DictConfig, OmegaConf

from retrieval.errors import InputError
from retrieval.models.network.whole_image import HashingHead, ItqHead
from retrieval.models.network.whole_network import Network
from retrieval.settings import packaged, require_known

INSTEAD = {
    "ckpt_path": "The same command resumes a run. To start from a trained model, use warm_start=.",
    "trainer.logger": "Use logger=csv, tensorboard or none, or +logger.NAME._target_=.",
    "trainer.callbacks": "Use callbacks=early_stopping, or +callbacks.NAME._target_=.",
    "trainer.max_epochs": "Use model.fit.epochs and model.fit.final_epochs.",
    "trainer.accelerator": "Use device=.",
    "trainer.strategy": "Use trainer.devices, or torchrun.",
    "trainer.limit_val_batches": "Use model.fit.hold_out.",
    "model.optimizer.lr": "Use model.fit.learning_rate and model.fit.backbone_rate.",
    "model.optimizer.weight_decay": "Use model.fit.weight_decay.",
    "model.head.options": "The options of a loss are under model.loss.",
    "model.head.objective": "Use model=hashing model.loss._target_=.",
}


def check_keys(cfg: DictConfig) -> None:
    for key, advice in INSTEAD.items():
        if OmegaConf.select(cfg, key, default=INSTEAD) is not INSTEAD:
            raise InputError(f"There is no option {key}. {advice}")
    groups = "data", "model", "trainer", "logger", "callbacks"
    require_known(cfg, [*packaged("train"), *groups])
    parts = "backbone", "optimizer", "schedule", "transforms", "head", "proposals", "loss"
    require_known(cfg.model, [*packaged("model/base"), *parts], "model.")


def check_effects(network: Network) -> None:
    settings, head, base = network.settings, network.head, packaged("model/base")
    shorter, name = settings["shorter_bits"] or [], settings["name"]
    if max(shorter, default=0) > settings["bits"]:
        raise InputError(
            f"model.shorter_bits cannot hold {max(shorter)}, as model.bits is {settings['bits']}."
        )
    if settings["finetune"] and isinstance(head, ItqHead):
        raise InputError("ITQ has no loss that could train the backbone. Leave out model.finetune.")
    if isinstance(head, HashingHead):
        if "loss" not in settings:
            raise InputError("This head needs a loss. Add +model.loss._target_=, or use model=hashing.")
        if settings["finetune"] and len(head.shape.lengths) > 1:
            raise InputError(
                "Each length must fine-tune its own backbone. Sweep over model.bits with --multirun."
            )
    idle: dict[str, Any] = {} if isinstance(head, HashingHead) else {"loss": None}
    if network.proposer is None:
        idle |= {key: base.get(key) for key in ("use_boxes", "category_bits", "proposals", "codebook")}
    for key, usual in idle.items():
        if settings.get(key) != usual:
            raise InputError(f"model.{key} has no effect on model {name}. Leave it out.")
    if not settings["finetune"]:
        changed = {
            "fit.backbone_rate": settings["fit"]["backbone_rate"] != base["fit"]["backbone_rate"],
            "transforms": settings["transforms"] != packaged("model/transforms/default"),
        }
        for key in filter(changed.get, changed):
            raise InputError(f"model.{key} has an effect only with model.finetune=true.")
