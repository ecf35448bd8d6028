"""A tiny OWL-ViT or OWLv2 with random weights, saved as transformers saves a real one."""

import string

import torch
import transformers

SIDE = 64


def save_detector(folder, family):
    prefix = {"owlvit": "OwlViT", "owlv2": "Owlv2"}[family]
    config, network, pictures, processor = (
        getattr(transformers, prefix + x)
        for x in ("Config", "ForObjectDetection", "ImageProcessor", "Processor")
    )
    letters = string.ascii_lowercase
    tokens = ["!", *letters, *(f"{x}</w>" for x in letters), "<|startoftext|>", "<|endoftext|>"]
    tokenizer = transformers.CLIPTokenizer(
        {x: n for n, x in enumerate(tokens)}, [], pad_token="!", model_max_length=48
    )
    small = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    ends = {"bos_token_id": len(tokens) - 2, "eos_token_id": len(tokens) - 1}
    text = small | ends | {"vocab_size": len(tokens), "max_position_embeddings": 48}
    with torch.random.fork_rng(devices=[]), torch.no_grad():
        torch.manual_seed(0)
        vision = small | {"image_size": SIDE, "patch_size": 16}
        model = network(config(text_config=text, vision_config=vision, projection_dim=32))
        for head in (model.box_head, model.class_head):  # Boxes near their patches, and scores of all sizes.
            for name, values in head.named_parameters():
                values.normal_(0, 0.1 if name.endswith("weight") else 0.01)
        model.class_head.logit_shift.bias.fill_(-0.5)
    model.save_pretrained(folder)
    processor(pictures(size={"height": SIDE, "width": SIDE}), tokenizer).save_pretrained(folder)
    return folder
