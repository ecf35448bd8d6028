"""The peer of `retrieval index`: a loop that only decodes photographs and runs a timm backbone on them.

python benchmarks/timm_loop.py ARCHITECTURE FOLDER VARIANT DEVICE [random]
"""

import sys
from pathlib import Path

import timm
import torch
from PIL import Image
from torch.utils.data import DataLoader

# Loader workers; and whether it is tuned, with channels-last, JPEGs decoded at a reduced size, and
# bfloat16 where the hardware has it.
VARIANTS = {
    "timm loop": (False, False),
    "timm loop with workers": (True, False),
    "tuned timm loop": (False, True),
    "tuned timm loop with workers": (True, True),
}


class Photographs:
    def __init__(self, paths, transform, draft):
        self.paths, self.transform, self.draft = paths, transform, draft

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, row):
        with Image.open(self.paths[row]) as image:
            if self.draft:
                image.draft("RGB", (256, 256))
            return self.transform(image.convert("RGB"))


def timm_loop(architecture, paths, variant, device, pretrained=True):
    """A call that gives the pooled features of every photograph."""
    workers, tuned = VARIANTS[variant]
    layout, on_gpu = torch.channels_last if tuned else torch.contiguous_format, device != "cpu"
    model = timm.create_model(architecture, pretrained, num_classes=0).eval().to(device, memory_format=layout)
    transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    loader = DataLoader(
        Photographs(paths, transform, draft=tuned),
        batch_size=128 if on_gpu else 4,  # On a CPU, larger batches are slower.
        num_workers=torch.get_num_threads() if workers else 0,
        multiprocessing_context="fork" if workers else None,
        pin_memory=on_gpu,
    )

    has_avx512 = torch.backends.cpu.get_cpu_capability() == "AVX512"
    has_bfloat16 = on_gpu or (has_avx512 and torch.cpu._is_avx512_bf16_supported())

    @torch.inference_mode()
    @torch.autocast(torch.device(device).type, torch.bfloat16, enabled=tuned and has_bfloat16)
    def run():
        batches = (batch.to(device, non_blocking=True, memory_format=layout) for batch in loader)
        return torch.cat([model(batch) for batch in batches]).float().cpu()

    return run


if __name__ == "__main__":
    architecture, folder, variant, device, *random = sys.argv[1:]
    print(len(timm_loop(architecture, sorted(Path(folder).iterdir()), variant, device, not random)()))
