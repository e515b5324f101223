"""Install this package's libraries with pip, keeping the NumPy and OpenCV that came with ROS.

Usage: python3 install_libraries.py [--with EXTRA ...] [PIP'S OPTIONS]

A plain `pip install` would shadow both, and break cv_bridge and other packages built against them.
The renderer, which the node does not use, is installed only by `--with simulation`.
"""

import argparse
import configparser
import subprocess
import sys
import sysconfig
from pathlib import Path

import cv2
import numpy

if __name__ == "__main__":
    config = configparser.ConfigParser()
    config.read(Path(__file__).parents[1] / "setup.cfg")
    extras = config["options.extras_require"]
    parser = argparse.ArgumentParser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--with", dest="extras", action="append", default=[])
    args, pip_options = parser.parse_known_args()

    renderer = extras["simulation"].split()
    requirements = [
        line for line in config["options"]["install_requires"].splitlines() if line not in renderer
    ]
    for name in args.extras:
        if name not in extras:  # as in pip, this is no error
            print(
                f"There is no extra '{name}'. The extras are: {', '.join(extras)}.", file=sys.stderr
            )
        requirements += extras.get(name, "").splitlines()
    requirements = list(filter(None, requirements))
    requirements = [line for line in requirements if not line.startswith("opencv")]
    is_externally_managed = Path(sysconfig.get_path("stdlib"), "EXTERNALLY-MANAGED").exists()
    if is_externally_managed and sys.prefix == sys.base_prefix and not pip_options:
        sys.exit(
            "The system manages this Python, and ROS runs nodes with it. To install under ~/.local "
            "and leave the system's packages alone, add: --user --break-system-packages"
        )
    print(f"Keeping NumPy {numpy.__version__} and OpenCV {cv2.__version__}.", flush=True)
    pinned_numpy = f"numpy=={numpy.__version__}"
    command = [sys.executable, "-m", "pip", "install", pinned_numpy, *requirements, *pip_options]
    sys.exit(subprocess.run(command).returncode)
