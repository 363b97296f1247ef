"""Fetches and exports the large models that `make test-models` and the benchmarks use.

Needs scripts/requirements-models.txt. Files that are in the folder already are kept.

    resnet18_torchscript.onnx  timm/resnet18.a1_in1k, by PyTorch's TorchScript exporter
    resnet18_dynamo.onnx       the same by its torch.export one; the weights are in a .data file
    minilm.onnx                Xenova/all-MiniLM-L6-v2, as published
    minilm_calib.npz           MiniLM's three inputs for passages of Python's language reference
    minilm_test.npz            the same for other passages
"""

import argparse
import random
import shutil
import tempfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

RESNET = "resnet18.a1_in1k"
MINILM = "Xenova/all-MiniLM-L6-v2"
TOKENS = 128
PASSAGE_WORDS = 45  # at least, so that some passages are padded and some are cut
SAMPLES = {"calib": slice(0, 256), "test": slice(256, 384)}


def export_resnet(path: Path, dynamo: bool) -> None:
    import timm
    import torch

    model = timm.create_model(RESNET, pretrained=True).eval()
    torch.onnx.export(
        model,
        (torch.zeros(2, 3, 224, 224),),
        path,
        input_names=["input"],
        output_names=["logits"],
        dynamo=dynamo,
        dynamic_shapes=({0: "batch"},) if dynamo else None,
        dynamic_axes=None if dynamo else {"input": {0: "batch"}, "logits": {0: "batch"}},
    )


def fetch_minilm(path: Path) -> None:
    from huggingface_hub import hf_hub_download

    shutil.copyfile(hf_hub_download(MINILM, "onnx/model.onnx"), path)


def passages() -> list[str]:
    """English prose that every Python carries, each paragraph once, in a seeded order."""
    paragraphs = (
        " ".join(p.split()) for _, text in sorted(topics.items()) for p in text.split("\n\n")
    )
    found: list[str] = []
    words: list[str] = []
    for paragraph in dict.fromkeys(paragraphs):
        if paragraph[:1].isupper() and paragraph.endswith("."):
            words += paragraph.split()
        if len(words) >= PASSAGE_WORDS:
            found.append(" ".join(words))
            words = []
    random.Random(0).shuffle(found)
    return found


def write_tokens(path: Path, part: slice) -> None:
    from huggingface_hub import hf_hub_download
    from tokenizers import Padding, Tokenizer, Truncation

    tokenizer = Tokenizer.from_file(hf_hub_download(MINILM, "tokenizer.json")).compile()
    encoded = tokenizer.encode_batch(
        passages()[part], padding=Padding(length=TOKENS), truncation=Truncation(TOKENS)
    )
    if len(encoded) != part.stop - part.start:
        raise SystemExit("This Python's language reference has too few passages.")
    np.savez(
        path,
        input_ids=np.array([e.ids for e in encoded], np.int64),
        attention_mask=np.array([e.attention_mask for e in encoded], np.int64),
        token_type_ids=np.array([e.type_ids for e in encoded], np.int64),
    )


MAKERS: dict[str, Callable[[Path], None]] = {
    "resnet18_torchscript.onnx": partial(export_resnet, dynamo=False),
    "resnet18_dynamo.onnx": partial(export_resnet, dynamo=True),
    "minilm.onnx": fetch_minilm,
    **{f"minilm_{name}.npz": partial(write_tokens, part=part) for name, part in SAMPLES.items()},
}


def make(folder: Path, name: str) -> None:
    """The named file appears last, so an interrupted run never leaves it incomplete."""
    with tempfile.TemporaryDirectory(dir=folder) as staging:
        MAKERS[name](Path(staging, name))
        for file in sorted(Path(staging).iterdir(), key=lambda file: file.name == name):
            file.replace(folder / file.name)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("folder", type=Path)
    folder: Path = parser.parse_args().folder
    folder.mkdir(parents=True, exist_ok=True)
    for name in MAKERS:
        if not (folder / name).exists():
            print(f"Making {folder / name}", flush=True)
            make(folder, name)


if __name__ == "__main__":
    main()
