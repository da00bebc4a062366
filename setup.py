"""Installs the five top-level folders as sub-packages of damenet. The rest is in pyproject.toml."""

from setuptools import find_packages, setup

FOLDERS = ["train", "export", "runtime", "calibration", "configs"]
OWN = find_packages(include=["damenet", "damenet.*"])
found = find_packages(include=FOLDERS + [f"{folder}.*" for folder in FOLDERS])

setup(
    packages=OWN + [f"damenet.{package}" for package in found],
    package_dir={f"damenet.{folder}": folder for folder in FOLDERS},
    package_data={
        "": ["py.typed", "*.html", "*.css", "*.js", "*.txt", "*.jpg"],
        "damenet.configs": ["profiles/**/*.yaml"],
        "damenet.weights": ["*.safetensors", "bundle/*.onnx", "bundle/manifest.json"],
    },
    include_package_data=False,
)
