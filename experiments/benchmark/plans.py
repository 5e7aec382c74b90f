"""Who is timed against whom, and on what."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from experiments.benchmark.turns import Contender

OURS = "stripjax"
NETWORKS = {"YOLOv5s": "yolov5s_neu", "CG-Net": "cgnet_neu", "FPD": "fpd_neu"}
_NANOS = {"YOLO11n": "yolo11n.yaml", "YOLO26n": "yolo26n.yaml"}
_PAPERS = {f"{OURS}, {name}": NETWORKS[name] for name in ("CG-Net", "FPD")}
_FAST = {f"`{name}`": name for name in ("fast", "fast_imagenet")}
# Whether each variant of the twin uses bfloat16 and torch.compile.
_TWINS = {
    "eager, float32": (False, False),
    "eager, bfloat16": (True, False),
    "compiled, bfloat16": (True, True),
}
_EAGER, _HALF = list(_TWINS)[:2], list(_TWINS)[1:]
_GRAPHS = {"XLA_FLAGS": "--xla_gpu_enable_command_buffer=+CONVOLUTION"}


class Case(NamedTuple):
    """Contenders that take turns. Each is compared with the first."""

    section: str
    title: str
    contenders: list[Contender]
    rounds: int = 5


def _pixels(size: Any) -> str:
    return f"{size} px" if isinstance(size, int) else "×".join(map(str, size)) + " px"


def _share(every: int) -> str:
    return f", 1/{every} of the data" * (every > 1)


def _yolov5(job: str, cpu: bool, settings: dict[str, Any]) -> list[Contender]:
    """On a CPU, YOLOv5 has no mixed precision of its own, so it is also timed with it added."""
    variants = {"YOLOv5, float32": False, "YOLOv5, bfloat16": True} if cpu else {"YOLOv5": True}
    return [Contender(name, job, settings | {"half": half}) for name, half in variants.items()]


def _against_nanos(
    job: str, ours: dict[str, str], settings: dict[str, Any], **keys: Any
) -> list[Contender]:
    """Our configs by their names in the table, with `keys` changed, then Ultralytics' smallest."""
    sides = (ours, "ours.", settings | keys), (_NANOS, "outside.ultralytics_", settings)
    return [
        Contender(name, prefix + job, given | {"network": network})
        for networks, prefix, given in sides
        for name, network in networks.items()
    ]


def _epochs(cpu: bool, batch: int, size: int, every: int, tfdata: bool = False) -> Case:
    settings = {"batch": batch, "size": size, "every": every}
    ours = settings | {"network": NETWORKS["YOLOv5s"]}
    streaming = Contender(f"{OURS}, tfdata", "ours.epochs", ours | {"data.pipeline": "tfdata"})
    contenders = [Contender(OURS, "ours.epochs", ours), *[streaming] * tfdata]
    contenders += _yolov5("outside.yolov5_epochs", cpu, settings)
    return Case("epochs", f"YOLOv5s, batch {batch}, {size} px{_share(every)}", contenders, 3)


def _other_epochs(batch: int, size: int, every: int) -> Case:
    settings = {"batch": batch, "size": size, "every": every}
    contenders = _against_nanos("epochs", _PAPERS, settings)
    return Case("epochs", f"Other networks, batch {batch}, {size} px{_share(every)}", contenders, 3)


def _step(
    network: str,
    batch: int,
    size: Any,
    twins: Sequence[str],
    cpu_half: bool = False,
    graphs: bool = False,
) -> Case:
    settings = {"network": NETWORKS[network], "batch": batch, "size": size}
    contenders = [Contender(OURS, "ours.step", settings)]
    if cpu_half:
        half = settings | {"precision": "bfloat16"}
        contenders.append(Contender(f"{OURS}, bfloat16", "ours.step", half))
    if graphs:
        contenders.append(
            Contender(f"{OURS}, convolutions in graphs", "ours.step", settings, _GRAPHS)
        )
    for name in twins:
        choices = dict(zip(("half", "compiled"), _TWINS[name], strict=True))
        contenders.append(Contender(f"Twin, {name}", "pytorch.step", settings | choices))
    return Case("step", f"{network}, batch {batch}, {_pixels(size)}", contenders)


def _deform(*shape: int) -> Case:
    jobs = {OURS: "ours.deform", "torchvision": "pytorch.deform"}
    contenders = [Contender(name, job, {"layer": shape}) for name, job in jobs.items()]
    return Case("deform", "Batch {}, {} px, {} to {} channels".format(*shape), contenders)


def _detector(cpu: bool, batch: int, shape: Any, canvas: int, others: bool = False) -> Case:
    settings = {"batch": batch, "shape": shape, "canvas": canvas}
    contenders = [Contender(OURS, "ours.detector", settings | {"network": NETWORKS["YOLOv5s"]})]
    contenders += _yolov5("outside.yolov5_detector", cpu, settings)
    if others:
        contenders += _against_nanos("detector", _PAPERS, settings)
    return Case("detector", f"{batch} of {_pixels(shape)}, canvas {canvas}", contenders)


def _start(network: str, rounds: int) -> Case:
    settings = {"network": NETWORKS[network], "batch": 16, "size": 224}
    contenders = [
        Contender(f"{OURS}, {name} cache", "ours.start", settings | {"cold": name == "cold"})
        for name in ("cold", "warm")
    ]
    return Case("start", network, contenders, rounds)


def _command(verb: str, split: str = "") -> Case:
    settings = {"verb": verb, "canvas": 256, "split": split}
    contenders = [Contender(OURS, "ours.command", settings)]
    contenders += [Contender("YOLOv5", "outside.yolov5_command", settings)] * bool(split)
    return Case("commands", f"`{verb}`" + f", {split} split" * bool(split), contenders, 3)


def _growth(pipeline: str) -> Case:
    settings = {
        "network": "base",
        "batch": 16,
        "size": 128,
        "data.pipeline": pipeline,
        "model.channels": 1,
        "model.widths": (16, 32, 64, 96, 128),
        "model.depths": (1, 1, 1, 1),
        "model.neck_widths": (48, 64, 96),
        "optimiser.nominal_batch": 16,
    }
    contenders = [
        Contender(f"{n}× the images", "ours.step", settings | {"copies": n}) for n in (1, 10)
    ]
    return Case("growth", pipeline, contenders)


def _scoring(images: int, detections: int) -> Case:
    settings = {"images": images, "detections": detections}
    jobs = {OURS: "scoring.ours", "pycocotools": "scoring.pycocotools"}
    contenders = [Contender(name, job, settings) for name, job in jobs.items()]
    return Case("scoring", f"{images:,} images, {detections} detections each", contenders, 3)


def _on_any_device() -> list[Case]:
    return [
        *(_start(network, 2) for network in NETWORKS),
        *(_command("--help"), _command("eval", "test"), _command("predict", "test")),
        *(_growth("resident"), _growth("tfdata")),
        *(_scoring(5000, 100), _scoring(180, 300)),
    ]


def cpu() -> list[Case]:
    """About 40 minutes on two cores."""
    return [
        _epochs(True, 16, 224, every=1),
        _epochs(True, 8, 640, every=30, tfdata=True),
        _other_epochs(16, 224, every=9),
        _step("YOLOv5s", 16, 224, _EAGER),
        _step("CG-Net", 16, 224, list(_TWINS), cpu_half=True),
        _step("FPD", 8, 224, _HALF),
        _step("CG-Net", 8, (256, 640), _HALF[:1]),
        _step("CG-Net", 128, 224, _HALF[:1]),
        *(_deform(16, 56, 64, 128), _deform(2, 40, 256, 512)),
        _detector(True, 1, (200, 200), 256, others=True),
        _detector(True, 32, (200, 200), 256),
        _detector(True, 1, (640, 640), 640),
        _detector(True, 1, (1000, 2048), 640),
        *_on_any_device(),
    ]


def cpu_fast() -> list[Case]:
    cases = []
    for batch, size, every in ((16, 192, 9), (8, 640, 30)):
        title = f"Batch {batch}, {size} px{_share(every)}"
        settings: dict[str, Any] = {"batch": batch, "size": size, "every": every}
        contenders = _against_nanos("epochs", _FAST, settings, validate_every=1, init_from="")
        cases.append(Case("epochs", title, contenders, 3))
    for batch, side, canvas in ((1, 200, 192), (32, 200, 192), (1, 640, 640)):
        settings = {"batch": batch, "shape": (side, side), "canvas": canvas}
        title = f"{batch} of {_pixels((side, side))}, canvas {canvas}"
        cases.append(Case("detector", title, _against_nanos("detector", _FAST, settings)))
    return cases


def cpu_onnx() -> list[Case]:
    def contenders(shape: Any, canvas: int, tiling: Any = None) -> list[Contender]:
        given = {"shape": shape, "canvas": canvas, "tiling": tiling}
        ours = {
            "`fast`, ONNX Runtime": "onnx" if tiling else "session",
            **({} if tiling else {"`fast`, the same through `Detector`": "onnx"}),
            "`fast`, int8": "int8",
            "`fast`, JAX": "jax",
        }
        return [
            *(
                Contender(name, "ours.deployed", given | {"way": way, "every": 30})
                for name, way in ours.items()
            ),
            Contender(f"YOLO26n at {canvas}, ONNX Runtime", "outside.ultralytics_onnx", given),
        ]

    cases = []
    for side, canvas in ((200, 192), (640, 640)):
        title, each = (
            f"1 of {_pixels((side, side))}, canvas {canvas}",
            contenders((side, side), canvas),
        )
        default = each[-1]._replace(
            name="YOLO26n at 640, ONNX Runtime", settings=each[-1].settings | {"canvas": 640}
        )
        cases.append(Case("onnx", title, each + [default] * (canvas != 640), 9))
    for shape, canvas, tile, overlap in (
        ((200, 6000), 192, 200, 0.5),
        ((1000, 2048), 256, 256, 0.15),
    ):
        title = f"{_pixels(shape)}, tiles of {tile} that overlap by {overlap:.0%}"
        cases.append(Case("strips", title, contenders(shape, canvas, (tile, tile, overlap))))
    return cases


def gpu_short() -> list[Case]:
    """The headline targets, most important first."""
    return [
        _epochs(False, 8, 640, every=1),
        _step("YOLOv5s", 8, 640, _HALF, graphs=True),
        _detector(False, 1, (640, 640), 640),
        _deform(32, 152, 64, 128),
        _detector(False, 32, (640, 640), 640),
        _epochs(False, 32, 640, every=1),
    ]


def gpu() -> list[Case]:
    shapes = (8, 640), (32, 640), (128, 224), (32, (256, 640))
    return [
        *(_epochs(False, batch, size, 1, tfdata=True) for batch in (8, 32) for size in (224, 640)),
        _other_epochs(32, 640, every=1),
        *(_step(n, batch, size, _HALF, graphs=True) for n in NETWORKS for batch, size in shapes),
        *(_deform(32, 152, 64, 128), _deform(8, 38, 256, 512)),
        *(_detector(False, batch, (640, 640), 640, others=True) for batch in (1, 32)),
        _detector(False, 1, (1000, 2048), 640),
        *_on_any_device(),
    ]


PLANS: dict[str, Callable[[], list[Case]]] = {
    "cpu": cpu,
    "cpu-fast": cpu_fast,
    "cpu-onnx": cpu_onnx,
    "gpu-short": gpu_short,
    "gpu": gpu,
}
