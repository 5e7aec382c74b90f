"""The package as it is installed, and the direction of its imports."""

import ast
import json
import os
import subprocess
import sys
import zipfile

from helpers import ROOT

LAYERS = ["errors", "console", "files", "boxes", "runtime", "cluster", "hosts", "ops", "nn"]
LAYERS += ["models", "data", "config", "inference", "evaluation", "training"]
LAYERS += ["studies", "export", "twin", "parity", "cli"]


def test_the_wheel_trains_the_demo_outside_the_checkout(tmp_path):
    build = [sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT]
    subprocess.run(build, check=True, capture_output=True)  # the wheel is made from the sdist
    zipfile.ZipFile(next(tmp_path.glob("*.whl"))).extractall(tmp_path / "site")

    def python(*words):
        environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
        return subprocess.check_output(
            [sys.executable, *words], cwd=tmp_path, env=environment, text=True
        )

    shipped = python("-c", "from stripjax.config import SHIPPED; print(SHIPPED)")
    assert shipped.strip() == str(tmp_path / "site" / "stripjax" / "configs")
    assert (tmp_path / "site/stripjax/export/graph.onnxtxt").exists()
    smaller = ["--config.epochs=1", "--config.data.path=synthetic://36", "--config.image_size=64"]
    out = python("-m", "stripjax", "train", "--config", "demo", *smaller)
    assert all(text in out for text in ("synthetic", "NEU-DET", "runs/demo/report.html"))
    assert json.loads((tmp_path / "runs/demo/results.json").read_text())["synthetic"]


def test_help_does_not_load_jax():
    words = [sys.executable, "-X", "importtime", ROOT / "train.py", "--help"]
    result = subprocess.run(words, check=True, capture_output=True, text=True)
    assert "--workdir" in result.stdout
    assert not {"jax", "numpy"} & set(result.stderr.split())


def test_imports_point_downwards():
    edges = set()
    for path in (ROOT / "stripjax").rglob("*.py"):
        layer = path.relative_to(ROOT / "stripjax").parts[0].removesuffix(".py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("stripjax"):
                target = f"{node.module}.{node.names[0].name}".split(".")[1]
                if layer in LAYERS and target in LAYERS:
                    edges.add((layer, target))
    assert ("training", "data") in edges
    assert not [edge for edge in edges if LAYERS.index(edge[0]) < LAYERS.index(edge[1])]
