"""Writes small valid files for the fuzzers to start from, in a subfolder for each target."""

import sys
from pathlib import Path

import msgpack
import numpy as np
import onnx
from PIL import Image


def write_arrays(folder: Path) -> None:
    for dtype in ["<f4", ">f8", "u1", "?"]:
        array = np.arange(24).reshape(2, 3, 4).astype(dtype)
        name = array.dtype.name
        np.save(folder / f"{name}.npy", array)
        np.save(folder / f"{name}-fortran.npy", np.asfortranarray(array))
        np.savez(folder / f"{name}.npz", a=array, b=array[0, 0, 0])
        np.savez_compressed(folder / f"{name}-compressed.npz", a=np.asfortranarray(array))


def write_images(folder: Path) -> None:
    picture = Image.fromarray(np.random.default_rng(0).integers(0, 256, (9, 12, 3), np.uint8))
    exif = Image.Exif()
    exif[0x0112] = 6
    for mode in ["L", "RGB", "CMYK"]:
        picture.convert(mode).save(folder / f"{mode}.jpg", exif=exif)
    picture.save(folder / "progressive.jpg", progressive=True)
    for mode in ["1", "L", "LA", "P", "RGB", "RGBA"]:
        picture.convert(mode).save(folder / f"{mode}.png", exif=exif)


def write_tables(folder: Path) -> None:
    (folder / "named.csv").write_text('file,label\n"1.png",3\na/x.jpg,0\r\nb\\x,-1\n')
    (folder / "ordered.csv").write_text("id;class\n0;1.0\n1;2\n2;0\n")


def write_models(folder: Path) -> None:
    """ONNX's node tests, with every input but the first made a constant so that they are folded."""
    for test in sorted((Path(onnx.__file__).parent / "backend/test/data/node").iterdir()):
        model = onnx.load(test / "model.onnx")
        for index, given in enumerate(model.graph.input):
            if index > 0 and given.type.HasField("tensor_type"):
                tensor = onnx.load_tensor(test / f"test_data_set_0/input_{index}.pb")
                model.graph.initializer.append(tensor)
        if model.ByteSize() < 2048:
            onnx.save(model, folder / f"{test.name}.onnx")


def write_messages(folder: Path) -> None:
    blob = [bytes(32), 4]
    worker = [1, b"host", b"avx2", 4, 2, 9, 0.5]
    report = b"".join(msgpack.packb(value) for value in [b"stage", 1, 2, 1, *worker])
    for name, fields in {
        "hello": [0, 1, 4, b"host", b"avx2"],
        "done": [1, 7, 0, 0.5, *blob, b"data"],
        "fetch": [2, 7, bytes(32), 0],
        "chunk": [9, 7, *blob, 0, b"data"],
        "report": [15, report],
    }.items():
        (folder / name).write_bytes(b"".join(msgpack.packb(value) for value in [1, *fields]))


def main() -> None:
    for target, write in {
        "array": write_arrays,
        "image": write_images,
        "labels": write_tables,
        "message": write_messages,
        "model": write_models,
    }.items():
        folder = Path(sys.argv[1]) / target
        folder.mkdir(parents=True, exist_ok=True)
        write(folder)


if __name__ == "__main__":
    main()
