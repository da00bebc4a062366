"""Give a bundle its graphs for a CPU's integer kernels."""

import argparse
import logging
from pathlib import Path

from damenet import DamenetError
from damenet.export.precision import add_integer_graphs

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path)
    parser.add_argument("calibration", type=Path, help="photos or a video")
    arguments = parser.parse_args()
    logging.basicConfig(level=logging.INFO, format="%(message)s")
    try:
        print(add_integer_graphs(arguments.bundle, arguments.calibration).calibration)
    except (DamenetError, OSError) as error:
        raise SystemExit(f"error: {error}") from error
