"""A folder for each run of a sweep."""

import re
import zlib
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser


def run_folder(output: str, template: str, command: list[str], own: list[str]) -> Path:
    """Where the run with the overrides `own` goes, of the sweep that the overrides in `command` describe.

    `template` is `output` as it was typed. What that already tells apart needs no folder of its own.
    """
    parse = OverridesParser.create().parse_overrides
    swept = {x.key_or_group for x in parse(command) if x.is_sweep_override()}
    if "output" in swept or "${hydra:job" in template:
        return Path(output)
    told = set(re.findall(r"\$\{([\w.]+)\}", template)) | (
        {"model"} if "${model.name}" in template else set()
    )
    parts = [_spelled(x.key_or_group, str(x.value())) for x in parse(own) if x.key_or_group in swept - told]
    return Path(output, "_".join(parts))


def _spelled(key: str, value: str) -> str:
    """In characters that neither a shell nor Hydra reads. A checksum keeps apart what that would merge."""
    plain = re.sub(r"[^a-z0-9.+-]+", "-", value.lower()).strip("-")[-60:]
    name = key.removeprefix("model.").removeprefix("model/").replace("/", ".")
    return f"{name}-{plain}" + (
        "" if plain == value else f"-{zlib.crc32(value.encode(errors='replace')):08x}"
    )
