from __future__ import annotations

import functools
import glob
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol

from rlxc import _native
from rlxc._arguments import Dims, Path, Target, encode_path, feeds_of, make_options, whole_number, wrong
from rlxc._errors import InputError, ModelError
from rlxc._generation import (
    LARGEST_ID,
    Token,
    biases,
    real_number,
    schema_text,
    steps_of,
    text_bytes,
    texts_bytes,
    token_ids,
)
from rlxc._kernel import Kernel, locating_errors, text_of
from rlxc._training import Training

if TYPE_CHECKING:
    import numpy as np


class ModelProto(Protocol):
    def SerializeToString(self) -> bytes: ...


Bytes = bytes | bytearray | memoryview
Source = Path | Bytes | ModelProto | Kernel
Stamp = tuple[int, int, int] | None  # It changes with a file.
Writer = Callable[[bytes, dict[str, Any]], None]  # Takes a path, and the weights that may have changed.


@dataclass(frozen=True)
class Device:
    """A device that works. `target` and `index` choose it in `compile` and `load`."""

    target: str
    index: int
    description: str
    software: bool  # Whether it only imitates a GPU.


@dataclass(frozen=True)
class Port:
    """An input or output. An extent that is not fixed is a symbol, or an expression in symbols."""

    name: str
    dtype: np.dtype[Any]
    shape: tuple[int | str, ...]


class Model:
    """A model on a device, made by `compile` or `load`. Threads may share it."""

    def __init__(self, runner: _native.Runner, backward: _native.Runner | None, write: Writer) -> None:
        self._runner = runner
        self._training = Training(runner, backward) if backward else None
        self._write = write
        self._output_names = [port.name for port in self.outputs]
        self._all_outputs = list(range(len(self._output_names)))
        self._idle_encoders: list[_native.Encoder] = []

    @property
    def target(self) -> str:
        """The target really in use: "cpu", "cuda" or "vulkan"."""
        return self._runner.target

    @property
    def inputs(self) -> list[Port]:
        return [Port(*port) for port in self._runner.inputs]

    @property
    def optional_inputs(self) -> list[Port]:
        """Those that have defaults, each with the type of its default."""
        return [Port(*port) for port in self._runner.optional_inputs]

    @property
    def outputs(self) -> list[Port]:
        return [Port(*port) for port in self._runner.outputs]

    @property
    def weights(self) -> dict[str, Any]:
        """Those that have gradients, as read-only NumPy arrays, which `update_weights` writes to."""
        return dict(self._trained().weights)

    def run(
        self,
        inputs: Mapping[str, Any],
        entry: str = "main",
        *,
        out: Mapping[str, Any] | None = None,
        stream: int | None = None,
    ) -> dict[str, Any]:
        """Returns new NumPy arrays by name or, if any input is on a CUDA device, DLPack tensors that stay there.

        The outputs that `out` names are written to its tensors instead. With `stream`, the handle of a CUDA stream, the
        run is queued there, and the call waits only if the host needs a result.

        The entry point "backward" also takes `OUTPUT.grad` for each float output. It gives `NAME.grad` for each float
        input and, summed over the runs since `clear_gradients`, for each weight.
        """
        if entry == "backward":
            if out or stream is not None:
                raise InputError("the entry point 'backward' gives new NumPy arrays", "leave out out and stream")
            return self._trained().run_backward(feeds_of(inputs))
        if entry != "main":
            raise wrong("entry", entry, 'use "main" or "backward"')
        if self._training:
            self._training.refresh(entry)
        feeds = inputs if type(inputs) is dict else feeds_of(inputs)
        if out is None and stream is None:
            results = self._runner.run(feeds, self._all_outputs)
        else:
            handle = None if stream is None else whole_number("stream", stream, 0, 2**64 - 1)
            results = self._runner.run(feeds, self._all_outputs, into=self._by_position(out), stream=handle)
        return dict(zip(self._output_names, results, strict=True))

    def _by_position(self, out: Mapping[str, Any] | None) -> dict[int, Any]:
        if out is not None and not (isinstance(out, Mapping) and out.keys() <= set(self._output_names)):
            raise wrong("out", out, f"pass a dict of tensors for some of the outputs: {', '.join(self._output_names)}")
        return {self._output_names.index(name): tensor for name, tensor in (out or {}).items()}

    def synchronize(self) -> None:
        """Waits for the runs that were queued on a stream, and raises what they failed with."""
        self._runner.synchronize()

    def clear_gradients(self) -> None:
        self._trained().clear_gradients()

    def update_weights(self, weights: Mapping[str, Any]) -> None:
        """Gives some weights new values, and compiles nothing. No other thread may be running the model."""
        self._trained().update(weights)

    def _trained(self) -> Training:
        if not self._training:
            raise InputError("the model has no entry point 'backward'", 'compile it with mode="backward"')
        return self._training

    def generate(
        self,
        prompt: str | Iterable[int] = (),
        *,
        features: Any = None,
        max_tokens: int = 256,
        temperature: float = 0,
        top_k: int = 0,
        top_p: float = 1,
        min_p: float = 0,
        seed: int | None = None,
        repetition_penalty: float | None = None,
        presence_penalty: float = 0,
        frequency_penalty: float = 0,
        logit_bias: Mapping[int, float] | None = None,
        logprobs: int | None = None,
        json_schema: Mapping[str, Any] | None = None,
        stop: str | Iterable[str] = (),
        stop_tokens: Iterable[int] = (),
        ignore_eos: bool = False,
    ) -> Iterator[Token]:
        """Continues a text, or token ids, with a language model. Temperature 0 is greedy, and `top_k` 0 keeps all.

        Without a `seed`, each call samples anew. An encoder-decoder reads the prompt or, like Whisper, `features`.
        """
        if self._training:
            self._training.refresh("main")
        if isinstance(prompt, str):
            prompt = self._language.encode(text_bytes("the prompt", prompt))
        options = _native.GenerationOptions()
        if features is not None:
            options.set_features(features)
        options.max_tokens = whole_number("max_tokens", max_tokens, 0, LARGEST_ID)
        options.temperature = real_number("temperature", temperature)
        options.top_k = whole_number("top_k", top_k, 0, LARGEST_ID)
        options.top_p = real_number("top_p", top_p)
        options.min_p = real_number("min_p", min_p)
        options.seed = None if seed is None else whole_number("seed", seed, 0, 2**64 - 1)
        if repetition_penalty is not None:
            options.penalties.repetition = real_number("repetition_penalty", repetition_penalty)
        options.penalties.presence = real_number("presence_penalty", presence_penalty)
        options.penalties.frequency = real_number("frequency_penalty", frequency_penalty)
        options.penalties.bias = biases(logit_bias or {})
        options.logprobs = None if logprobs is None else whole_number("logprobs", logprobs, 0, LARGEST_ID)
        if json_schema is not None:
            options.set_schema(schema_text(json_schema))
        for text in texts_bytes("stop", [stop] if isinstance(stop, str) else stop):
            options.add_stop(text)
        options.stop_tokens = token_ids("stop_tokens", stop_tokens)
        options.ignore_eos = bool(ignore_eos)
        return steps_of(_native.Generator(self._language, token_ids("the prompt", prompt), options))

    @functools.cached_property
    def _language(self) -> _native.LanguageModel:
        return _native.LanguageModel(self._runner)

    def tokenize(self, text: str, *, special: bool = True) -> list[int]:
        """With `special=False`, no BOS or EOS is added, and the spellings of special tokens are plain text."""
        return self._tokenizer.encode(text_bytes("the text", text), bool(special))

    def detokenize(self, tokens: Iterable[int], *, special: bool = False) -> str:
        """With `special=True`, special tokens are spelled out."""
        return self._tokenizer.decode(token_ids("the tokens", tokens), bool(special))

    @functools.cached_property
    def _tokenizer(self) -> _native.Tokenizer:
        return _native.Tokenizer(self._runner)

    def embed(self, texts: str | Iterable[str]) -> Any:
        """An encoder's f32 vectors, as a NumPy array with a row for each text. One `str` gives one vector."""
        if isinstance(texts, str):
            return self.embed([texts])[0]
        return self._run_encoder(texts_bytes("the texts", texts), has_query=False)

    def rerank(self, query: str, documents: Iterable[str]) -> Any:
        """A cross-encoder's score for each document or, if it has several labels, a row of scores."""
        texts = [text_bytes("the query", query), *texts_bytes("the documents", documents)]
        scores = self._run_encoder(texts, has_query=True)
        return scores[:, 0] if scores.shape[1] == 1 else scores

    def _run_encoder(self, texts: list[bytes], has_query: bool) -> Any:
        if self._training:
            self._training.refresh("main")
        try:
            encoder = self._idle_encoders.pop()
        except IndexError:
            encoder = _native.Encoder(self._runner, self.__dict__.get("_tokenizer"))
            self._tokenizer = encoder.tokenizer
        try:
            return encoder.run(texts, has_query)
        finally:
            self._idle_encoders.append(encoder)

    def save(self, path: Path) -> None:
        """Writes a package for every architecture of the targets asked for, as the `rlxc` command does."""
        self._write(encode_path(path), self.weights if self._training else {})

    def __repr__(self) -> str:
        inputs = ", ".join(port.name for port in self.inputs)
        return f"<rlxc.Model ({inputs}) -> ({', '.join(self._output_names)}) on {self.target}>"


def devices() -> list[Device]:
    """The devices that work, GPUs first. The command `rlxc devices` says why any others do not."""
    return [Device(target, *device) for target in _native.targets for device in _native.devices(target)]


def load(
    path: Path,
    target: Target = "auto",
    *,
    device: int | None = None,
    threads: int | None = None,
    fallback: bool = True,
    verify: bool = True,
) -> Model:
    """Loads a package. It holds machine code, so this means trusting it, as with a shared library.

    With `verify=False`, the checksums of its weights are not compared.
    """
    options = make_options(target, device=device, threads=threads, fallback=fallback)
    package = _native.Package.open(encode_path(path), bool(verify))
    main = _native.load(package, options)
    backward = _native.load(package, options, "backward") if package.has_backward else None
    return Model(main, backward, lambda path, weights: package.with_weights(weights).write(path))


def compile(
    model: Source,
    target: Target = "auto",
    *,
    device: int | None = None,
    threads: int | None = None,
    fallback: bool = True,
    cache: bool = True,
    precision: str | None = None,
    dims: Dims | None = None,
    weights: Path | None = None,
    quantize: str | None = None,
    kernels: Sequence[Kernel | Path] = (),
    mode: str | None = None,
) -> Model:
    """Compiles for the device at hand a file that the command takes, ONNX as bytes or a ModelProto, or a Kernel.

    Args:
        target: "auto", "cpu", "cuda" or "vulkan", or several in order of preference.
        device: The index of one of the target's devices.
        threads: For the CPU's kernels; by default, all that the process may use.
        fallback: Whether the CPU stands in, with a warning, for a GPU that is missing.
        cache: Whether compiled code is kept on disk.
        precision: "f32", "tf32", "f16" or "bf16": the narrowest type that products may use.
        dims: For symbolic extents by name, a value or a range `(low, high)`.
        weights: Where the tensors of an RLX graph or a CK IR file are.
        quantize: "q8_0" or "q4_0", for a language model's matrices of floats.
        kernels: For an ONNX model's custom operators: Kernels, or files of kernel text.
        mode: "backward" adds that entry point, for training.
    """
    if mode not in (None, "backward"):
        raise wrong("mode", mode, 'use "backward", or leave it out')
    options = make_options(
        target,
        device=device,
        threads=threads,
        fallback=fallback,
        cache=cache,
        precision=precision,
        dims=dims,
        weights=weights,
        quantize=quantize,
    )
    if isinstance(model, str | os.PathLike) and _is_compiled(encode_path(model)):
        if precision or dims or weights or quantize or kernels:
            raise InputError(
                "a package is compiled already", "leave out precision, dims, weights, quantize and kernels"
            )
        loaded = load(model, target, device=device, threads=threads, fallback=fallback)
        if mode and not loaded._training:
            raise InputError("the package has no entry point 'backward'", "compile the original model")
        return loaded
    options.adds_backward = mode == "backward"
    if isinstance(kernels, str) or not isinstance(kernels, Sequence) or (kernels and isinstance(model, Kernel)):
        raise wrong("kernels", kernels, "pass a list of Kernels or paths, and only with an ONNX model")
    kernels = [model] if isinstance(model, Kernel) else kernels
    for kernel in kernels:
        options.add_kernel(text_of(kernel))
    # `save` imports the model again, so that nothing in between keeps the weights twice.
    read = _file_reader(model, options) if isinstance(model, str | os.PathLike) else _bytes_reader(model, options)

    def write(path: bytes, weights: dict[str, Any]) -> None:
        (read().with_weights(weights) if weights else read()).write(options, path)

    with locating_errors(kernels):
        source = read()
        main = source.compile(options)
        return Model(main, source.compile(options, "backward") if source.has_backward else None, write)


def _is_compiled(path: bytes) -> bool:
    return _native.is_package(path) and _native.Package.open(path).is_compiled


def _bytes_reader(model: Bytes | ModelProto | Kernel, options: _native.Options) -> Callable[[], _native.Source]:
    if isinstance(model, Kernel):
        return lambda: _native.Source.read(b"", options)
    if not isinstance(model, Bytes) and not hasattr(model, "SerializeToString"):
        raise wrong("a model", model, "pass a path, bytes or an onnx.ModelProto")
    contents = bytes(model) if isinstance(model, Bytes) else model.SerializeToString()
    return lambda: _native.Source.parse(contents, options)


def _file_reader(model: Path, options: _native.Options) -> Callable[[], _native.Source]:
    path = os.path.join(os.getcwdb(), encode_path(model))
    stamps: dict[bytes, Stamp] = {}

    def read() -> _native.Source:
        for file, stamp in stamps.items():
            if _stamp(file) != stamp:
                raise ModelError(f"'{os.fsdecode(file)}' has changed or gone since it was compiled", "compile it again")
        source = _native.Source.read(path, options)
        if not stamps:  # A folder's own stamp says nothing of what its files hold.
            own = glob.glob(os.path.join(glob.escape(path), b"*.json")) if os.path.isdir(path) else [path]
            stamps.update((os.path.join(os.getcwdb(), file), _stamp(file)) for file in (*own, *source.weight_files))
        return source

    return read


def _stamp(path: bytes) -> Stamp:
    try:
        status = os.stat(path)
    except OSError:
        return None
    return status.st_ino, status.st_size, status.st_mtime_ns
