"""Which cases a target is paired with: what a case needs, and how far down the slow targets it reaches."""

from enum import Flag, IntEnum, auto


class Need(Flag):
    """What a case asks of a target. A case is paired only with targets that can express all of it."""

    NOTHING = 0
    GRADIENTS = auto()
    TRAINING = auto()  # a module in training mode, with random dropout
    DYNAMIC = auto()  # sizes that differ from the example's
    MUTATION = auto()  # a module that writes to its own buffers
    STRIDES = auto()  # inputs that are not contiguous
    PYTHON = auto()  # Python beyond the TorchScript language
    LIVE = auto()  # the result runs the very module that it was given, so later changes to that module apply
    DYNAMO = auto()  # a torch.compile back end
    GRAPH = auto()  # a graph that we can inspect
    ATEN_GRAPH = auto()  # ... of operators that have not been decomposed
    ONNX_GRAPH = auto()  # ... of ONNX operators
    KERNELS = auto()  # PyTorch's own operators, with no model
    BRANCHES = auto()  # control flow that depends on the inputs' values
    ONNX_FILE = auto()  # an ONNX file that was built by hand, with no model
    ARITHMETIC = auto()  # a recurrence that calls no RNN operator, so that a bare kernel has no part in it
    QUANTIZED = auto()  # a model that a quantizer has rewritten, whose results in eager are the truth
    STREAMING = auto()  # a state that a module keeps, even in a plain attribute, and that a file takes and gives back


class Tier(IntEnum):
    """How much of the standard level a target gets: the cases whose `reach` is at least its tier."""

    ALL = 0  # every vendor's target, and eager
    MAIN = 1  # compile, export, onnx, onnx-legacy
    VARIANT = 2  # export-strict, export-core, jit-trace, jit-script
    NATIVE = 3  # inductor, aoti: seconds of C++ compilation for every case
