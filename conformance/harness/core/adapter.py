"""What a vendor tells the suite: one record, which the factories make and a subclass of `Target` spells out."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, fields
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, NamedTuple, Self

from conformance.harness.core.errors import suggestion
from conformance.harness.core.needs import Need, Tier
from conformance.harness.core.packages import missing_packages
from conformance.harness.core.verdicts import Stage

Run = Callable[..., Any]
DTYPE_NAMES = {"f64": "float64", "f32": "float32", "f16": "float16", "bf16": "bfloat16"}
FOR_BFLOAT16 = "ml_dtypes"  # which takes as long to import as ten cases of a kernel take to run
COMPILE_NEEDS = ~(Need.GRAPH | Need.ONNX_GRAPH | Need.KERNELS | Need.ONNX_FILE | Need.STREAMING)
TRACE_NEEDS = Need.DYNAMIC | Need.PYTHON | Need.ARITHMETIC
EXPORT_NEEDS = TRACE_NEEDS | Need.TRAINING | Need.MUTATION | Need.STRIDES | Need.BRANCHES | Need.QUANTIZED
EXPORT_NEEDS |= Need.STREAMING
# The legacy exporter traces, and so takes one branch for good.
ONNX_NEEDS = {"legacy": TRACE_NEEDS | Need.ONNX_FILE | Need.STREAMING | Need.QUANTIZED}
ONNX_NEEDS["dynamo"] = ONNX_NEEDS["legacy"] | Need.BRANCHES
KERNEL_NEEDS = Need.DYNAMIC | Need.MUTATION | Need.STRIDES | Need.PYTHON | Need.BRANCHES | Need.LIVE
TORCHSCRIPT_NEEDS = {"trace": TRACE_NEEDS | Need.QUANTIZED, "script": Need.DYNAMIC | Need.QUANTIZED}


class Route(NamedTuple):
    """How a factory's target gets a model. `function` is its back end, its `lower`, `load` or `layer`."""

    kind: Literal["compile", "export", "onnx", "kernel", "trace", "script"]
    function: Any
    exporter: str = "dynamo"
    opset: int | None = None

    @property
    def controls(self) -> list[str]:
        """The same route without the vendor, by the names in `controls.py`."""
        if self.kind == "onnx":
            return [f"{self.exporter}_in_runtime", f"{self.exporter}_in_reference"]
        return [self.kind]


@dataclass(eq=False, repr=False)
class Adapter:
    """Making one checks each declaration, and gives it one spelling. A dtype becomes its name, such as `float32`."""

    name: str = ""
    route: Route | None = None
    #: Back-end options, to which those of the command line are added.
    options: Mapping[str, Any] = field(default_factory=dict)
    #: What it supports. Other cases get `error` without being run, which saves time and counts against the score.
    dtypes: Any = None
    training: bool = True
    dynamic_shapes: bool = True
    #: A coarser dtype that it computes in by design. Results are then held to that dtype's tolerance.
    precision: Any = None
    #: The dtype in which it adds up float16 products. With float16, the limit of a float16 sum grows with its terms.
    accumulator: Any = "float32"
    #: Whether it computes with PyTorch's kernels by design. If not, doing so is a `fallback`.
    runs_on_torch: bool = False
    #: Called after a case has passed, in its process. A text that it returns says why the verdict is `fallback`.
    evidence: Callable[[], object] | None = None
    #: The distributions that it needs, whose versions go in the report, and our extra that installs them.
    requires: Sequence[str] = ()
    extra: str | None = None
    #: Modules that are imported once, before cases are forked. They must start no thread and touch no device.
    preload: Sequence[str] = ()
    #: What it can express. Cases that need more are not paired with it.
    expresses: Need = TRACE_NEEDS | Need.STRIDES
    tier: Tier = Tier.ALL
    #: Rough seconds a case, which order the cases.
    cost: float = 1.0

    def __post_init__(self) -> None:
        if self.dtypes is not None:
            self.dtypes = [_dtype(each, "each of dtypes", DTYPE_NAMES) for each in _several(self.dtypes)]
        if self.precision is not None:
            self.precision = _dtype(self.precision, "precision", {**DTYPE_NAMES, "int8": "int8"})
        self.accumulator = _dtype(self.accumulator, "accumulator", {"f32": "float32", "f16": "float16"})
        self.requires, self.preload = ([*map(str, _several(names or ()))] for names in (self.requires, self.preload))
        self.tier = Tier(self.tier)
        if inspect.ismethod(self.evidence) and not inspect.signature(self.evidence.__func__).parameters:
            self.evidence = self.evidence.__func__  # Python makes a method of a function that is a class's attribute
        if self.evidence is not None and not callable(self.evidence):
            raise TypeError(f"evidence must be a function, not {type(self.evidence).__name__}")
        if not isinstance(self.expresses, Need):
            raise TypeError(f"expresses must be made of Need's flags, not {self.expresses!r}")
        if not isinstance(self.cost, int | float):
            raise TypeError(f"cost must be a number, not {self.cost!r}")
        for name in ("training", "dynamic_shapes", "runs_on_torch"):
            if isinstance(value := getattr(self, name), str):
                raise TypeError(f"{name} must be True or False, not {value!r}")

    @staticmethod
    def of(found: "Adapter") -> "Adapter":
        """The record of a target as it now stands. Raises TypeError or ValueError for a bad declaration."""
        return Adapter(**{each.name: getattr(found, each.name) for each in fields(Adapter)})

    @property
    def easing(self) -> list[str]:
        """The declarations that ease a verdict, as a report shows them."""
        read = Adapter.of(self)
        notes = {
            "runs on PyTorch's kernels": read.runs_on_torch,
            f"{read.precision} precision": read.precision,
            "float16 accumulator": read.accumulator == "float16",
        }
        return [note for note, holds in notes.items() if holds]

    def declare(self, **declarations: Any) -> Self:
        for name, value in declarations.items():
            if name not in DECLARABLE:
                raise TypeError(f"'{name}' cannot be declared.{suggestion(name, DECLARABLE)}")
            setattr(self, name, value)
        read = Adapter.of(self)
        vars(self).update({name: getattr(read, name) for name in declarations})
        return self

    def unsupported(self, dtype: str, needs: Need) -> str | None:
        """Which declaration rules out a case in that dtype, with those needs."""
        if (dtypes := Adapter.of(self).dtypes) is not None and dtype not in dtypes:
            return f"declared unsupported: {dtype}"
        if not self.training and needs & (Need.GRADIENTS | Need.TRAINING):
            return "declared unsupported: training"
        return "declared unsupported: dynamic shapes" if not self.dynamic_shapes and Need.DYNAMIC in needs else None

    def unavailable(self) -> str | None:
        """Why this target cannot run here, if it cannot."""
        return missing_packages(self.extra, *Adapter.of(self).requires)


DECLARABLE = [each.name for each in fields(Adapter)][3:]


class Target(Adapter):
    """A way from a module to something callable. A subclass sets `name` and any declarations, and writes `build`."""

    options: Mapping[str, Any] = {}
    #: The built-in target whose warm-up, done once before cases are forked, speeds this one up.
    warms_like: str | None = None
    #: Routes without the vendor. If all show the very same fault, the verdict is `blocked`.
    controls: Sequence[str] = ()
    #: What any target on its route can express, if that is not what its class says.
    route_expresses: Need | None = None
    #: Whether its results must be nested as the model's are. If not, a flat sequence will do, and so will arrays.
    keeps_nesting: bool = False
    #: The stage at which a build begins.
    first_stage: Stage = Stage.LOWER

    def __init__(self, name: str | None = None, **declarations: Any) -> None:
        if name is not None:
            self.name = name
        if declarations:
            self.declare(**declarations)

    def build(self, model: Any, inputs: tuple[Any, ...]) -> Run:
        """Something that, called with other tensors like `inputs`, returns what `model` would."""
        raise NotImplementedError(f"{type(self).__name__} has no build method")

    def build_dynamic(self, model: Any, inputs: tuple[Any, ...], dims: Sequence[Mapping[int, str]]) -> Run:
        """The same, for inputs whose size varies along `dims`."""
        return self.build(model, inputs)

    def unavailable_on(self, device: str) -> str | None:
        """Why it cannot run on that device, if it cannot."""
        return None

    def broken_imports(self) -> str | None:
        """As `unavailable`, for what takes too long to find out before the case's own process has been warmed."""
        return None


def compile_target(name: str, backend: Any, options: Mapping[str, Any] | None = None, **declarations: Any) -> Adapter:
    """A target for a `torch.compile` back end, given by its registered name or as a function."""
    if not isinstance(backend, str) and not callable(backend):
        raise TypeError(f"backend must be a name or a function, not {type(backend).__name__}")
    adapter = Adapter(name, Route("compile", backend), dict(options or {}), expresses=COMPILE_NEEDS)
    return adapter.declare(**declarations)


def export_target(name: str, lower: Callable[..., Run], **declarations: Any) -> Adapter:
    """A target for a compiler of exported programs: `lower(program, example_inputs)` returns `run`."""
    if not callable(lower):
        raise TypeError(f"lower must be a function, not {type(lower).__name__}")
    return Adapter(name, Route("export", lower), expresses=EXPORT_NEEDS).declare(**declarations)


def onnx_target(
    name: str, load: Callable[..., Run], exporter: str = "dynamo", opset: int | None = None, **declarations: Any
) -> Adapter:
    """A target for an ONNX runtime: `load(path)` returns `run`, which takes NumPy arrays in graph order.

    `opset` is asked of the exporter. A hand-built node keeps its own.
    """
    if not callable(load):
        raise TypeError(f"load must be a function, not {type(load).__name__}")
    if exporter not in ONNX_NEEDS:
        raise ValueError(f"exporter must be 'dynamo' or 'legacy', not {exporter!r}")
    if opset is not None and (type(opset) is not int or opset < 1):
        raise ValueError(f"opset must be a positive whole number, not {opset!r}")
    return Adapter(name, Route("onnx", load, exporter, opset), expresses=ONNX_NEEDS[exporter]).declare(**declarations)


def kernel_target(name: str, layer: Callable[..., Any], **declarations: Any) -> Adapter:
    """A target for one layer in one direction, on NumPy arrays. docs/kernels.md explains the arguments.

    `layer(kind, x, state, weights, lengths, reverse)` returns `(output, state)`.
    """
    if not callable(layer):
        raise TypeError(f"layer must be a function, not {type(layer).__name__}")
    adapter = Adapter(name, Route("kernel", layer), expresses=KERNEL_NEEDS, cost=0.05).declare(**declarations)
    if not adapter.unsupported("bfloat16", Need.NOTHING):
        adapter.preload = [*adapter.preload, FOR_BFLOAT16]
    return adapter


def torchscript_target(
    name: str, load: Callable[..., Run], method: Literal["trace", "script"] = "trace", **declarations: Any
) -> Adapter:
    """A target for a converter of TorchScript files: `load(path)` returns `run`, which takes NumPy arrays."""
    if not callable(load):
        raise TypeError(f"load must be a function, not {type(load).__name__}")
    if method not in TORCHSCRIPT_NEEDS:
        raise ValueError(f"method must be 'trace' or 'script', not {method!r}")
    return Adapter(name, Route(method, load), expresses=TORCHSCRIPT_NEEDS[method]).declare(**declarations)


def adapted(found: Any) -> Any:
    """A class or module with the interface of `onnx.backend` as an adapter. Anything else is left as it is."""
    if not isinstance(found, type | ModuleType) or not all(hasattr(found, n) for n in ("prepare", "supports_device")):
        return found

    backend: Any = found

    def load(path: str, **options: Any) -> Run:
        import onnx

        prepared = backend.prepare(onnx.load(path), **options)
        return lambda *arrays: list(prepared.run(list(arrays)))

    return onnx_target(found.__name__, load)


def load_file(load: Callable[..., Run], path: Path, options: Mapping[str, Any], example: Callable[[], Any]) -> Run:
    """A `load` that has a parameter `example_inputs` gets arrays to calibrate with."""
    with suppress(ValueError):  # a function in C may have no signature
        if "example_inputs" in inspect.signature(load).parameters:
            options = {**options, "example_inputs": list(example())}
    return checked_run(load(str(path), **options), "load(path)")


def checked_run(run: Any, source: str) -> Run:
    if not callable(run):
        raise TypeError(f"{source} must return a function of the inputs, but returned {type(run).__name__}")
    return run


def _several(value: object) -> list[object]:
    """One will do for a list."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def _dtype(value: object, what: str, choices: dict[str, str]) -> str:
    for label, name in choices.items():
        if str(value).lower() in (label, name, f"torch.{name}"):
            return name
    raise ValueError(f"{what} must be one of {', '.join(choices)}, not {value!r}")
