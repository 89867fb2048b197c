"""Train the patch layout's model on a directory of photos."""

import argparse
from pathlib import Path

from PIL import Image
from tqdm import tqdm

from svdcodec.base.threads import limit_blas_threads
from svdcodec.format.model import write_model
from svdcodec.training.patches.trainer import Trainer


def main() -> None:
    parser = argparse.ArgumentParser("python -m svdcodec.training", description=__doc__)
    parser.add_argument("directory", type=Path, help="holds the photos, which should never have been JPEGs")
    parser.add_argument("model", type=Path, help="the .npz file to write")
    parser.add_argument("--iterations", "--rounds", type=int, default=40, help="passes over the photos")
    args = parser.parse_args()
    extensions = Image.registered_extensions()
    paths = [path for path in sorted(args.directory.rglob("*")) if path.suffix.lower() in extensions]
    if not paths:
        parser.error(f"there are no images in {args.directory}")
    images = [Image.open(path).convert("RGB") for path in paths]
    trainer = Trainer(images, args.iterations)
    with limit_blas_threads():
        for _ in tqdm(range(args.iterations)):
            trainer.run_iteration()
    write_model(trainer.build_model(), args.model)


if __name__ == "__main__":
    main()
