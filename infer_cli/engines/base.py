"""What an engine's module must supply. tests/engines/ holds every engine to it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple, Protocol

from infer_cli.catalog.hosts import HostKind
from infer_cli.catalog.models import Weights
from infer_cli.engines.tuning import Tuning
from infer_cli.engines.units import Unit
from infer_cli.errors import BadInput
from infer_cli.reporting import Reporter


@dataclass(frozen=True, kw_only=True)
class EngineSettings:
    """The part of a plan that an engine is started with."""

    model: str
    """The name that clients ask for."""
    weights: Weights
    weights_id: str
    context: int
    parallel: int
    """The requests that each copy runs at once."""
    copies: int
    cache_tokens: int | None
    """What a copy's pooled cache holds."""
    arguments: tuple[str, ...]
    """The user's own, from --engine-arg."""
    tuned: tuple[str, ...]
    registry_url: str
    sources: str
    """Where its source code comes from, if it is compiled."""


class TargetHost(NamedTuple):
    kind: HostKind
    gpus: int
    memory_limit_gib: int | None
    models_folder: str
    adapter_folder: str
    port: int
    """The engine must answer OpenAI's API here, on loopback, and ask for the key. Further copies
    take the ports that follow."""


@dataclass(frozen=True, kw_only=True)
class HostSetup:
    """What an engine adds to a host's boot."""

    units: Mapping[str, Unit]
    """By name. Those that `copies.engine_unit` names are started, watched and restarted."""
    packages: Sequence[str] = ()
    scripts: Mapping[str, str] = field(default_factory=dict)
    """The text of programs to install, by path."""
    install_stages: Mapping[str, str] = field(default_factory=dict)
    """Shell commands, by stage name. They run after the packages are installed."""
    gpu_check: Sequence[str] = ()
    """A program in the image and its arguments. It fails if the image cannot use the driver."""
    load_stages: Sequence[str] = ()
    """Each is a stage's name and the agent's step. They run just before the model is loaded."""
    agent_settings: Mapping[str, object] = field(default_factory=dict)


class ThisMachine(Protocol):
    """What --local does for an engine."""

    reporter: Reporter
    key_file: Path

    def model_file(self) -> Path:
        """Download the weights, unless they are here already."""

    def projector_file(self) -> Path:
        """Download the vision projector, unless it is here already."""

    def free_ports(self, count: int) -> list[int]: ...

    def install(self, folder: str, spec: str, program: str) -> Path:
        """Install a conda-forge package once, and give the path of its program."""

    def compile(self, title: str, target: Path, command: Sequence[str]) -> Path:
        """Run a CMake build once, which must make `target`."""


@dataclass(frozen=True, kw_only=True)
class Launch:
    port: int
    command: list[str]
    engine_command: list[str]
    """What `status` shows. It differs from `command` if that is a wrapper."""
    environment: dict[str, str] = field(default_factory=dict)
    cpu_features: list[str] | None = None
    finish: Callable[[Callable[[], bool]], None] = lambda alive: None
    """What is left to do once the process runs."""


class Engine(ABC):
    name: str
    """As --engine takes it, and as records store it."""
    title: str
    owners: tuple[str, ...]
    """What its list of models gives as `owned_by`."""
    presets: Mapping[str, str]
    """The preset stack for each kind of host that it runs on."""
    form: str
    """The kind of weights that it loads from a repository."""
    default_parallel: int
    reserved: str
    """Matches the settings that --engine-arg may not touch."""
    image: str | None = None
    """Its container image. Without one, hosts compile it."""
    host_files = "/var/lib/infer/models/"
    """Matches the start of the paths that it can read on a host."""
    runs_locally = False
    builds: tuple[str, ...] = ()
    """The choices of --build."""
    tuning: Tuning | None = None
    more_parallel: tuple[int, ...] = ()
    """Larger numbers of slots, best first, to use where there is memory to spare."""
    pools_cache = False
    """Whether it makes all free GPU memory one cache, from which requests take what they need.
    Such an engine runs a copy of the model on each smallest group of GPUs that holds it."""
    most_parallel = 256
    adapter_form: str | None = None
    """The kind of LoRA adapter that it loads: gguf or peft."""
    loads_projector = False
    """Whether it sees through a file of its own beside a GGUF model."""
    gives_every_confidence = False
    """Whether a label's probability can be had, however unlikely the label is."""
    label_field = "enum"
    """The field of a request that holds a reply to a list of texts."""
    embeds = False
    ignores: frozenset[str] = frozenset()
    """The fields of a request that it takes and does not obey. See runtime/features.py."""
    penalises_by_default = False
    """Whether it has a repeat penalty of its own, which rewrites the values that a reply copies."""
    has_tokenize_routes = True
    is_reference = False
    """Whether journals key its answers by the weights alone. That must never change."""
    stall_seconds = 15 * 60
    """How long it may have work and show no progress before it is restarted."""
    cpu_speed = 1.0
    """Its speed on a CPU, as a share of the calibrated speed."""

    # Checks

    def alias(self, model: str) -> str:
        """Give the name under which it serves a model."""
        return model

    def split_arguments(self, words: tuple[str, ...]) -> tuple[str, ...]:
        """Put the user's arguments in the form that it takes, or raise."""
        return words

    def check_host_flag(self, word: str) -> None:  # noqa: B027
        """Raise if this flag of the user's would keep it from starting on a host."""

    @abstractmethod
    def cannot_load(self, files: "ModelFiles") -> str | None:
        """Say why it cannot load these weights, or return None if it can."""

    def check_reasoning_budget(self, weights: Weights | None, command: Sequence[str]) -> None:  # noqa: B027
        """Raise if it would refuse a budget for this model."""

    @abstractmethod
    def calls_tools(self, weights: Weights | None, command: Sequence[str]) -> bool:
        """Say whether a request's tools work. Outside the catalog, only `command` is known."""

    def embedding_arguments(self, settings: EngineSettings) -> tuple[str, ...]:
        """Add to the user's arguments whichever it needs in order to give embeddings."""
        return settings.arguments

    def is_embedding(self, command: Sequence[str]) -> bool:
        return False

    # Memory and speed

    @abstractmethod
    def cache_bytes(self, words: Sequence[str]) -> tuple[float, float]:
        """Give the bytes for each number of a key and of a value, under the user's arguments."""

    @abstractmethod
    def memory_gib(
        self, weights: Weights, cached_gib: float, parallel: int, gpus: int, words: Sequence[str]
    ) -> float:
        """Estimate a copy's GPU memory, or else its RAM. `cached_gib` is one request's cache."""

    def gpu_share(self, words: Sequence[str]) -> float | None:
        """Give the share of each GPU's memory that the user's arguments allow, if they set one."""
        return None

    def runs_one_at_a_time(self, weights: Weights) -> bool:
        return False

    def reuses_prefix(self, weights: Weights) -> bool:
        """Say whether it reads a shared prefix only once. A recurrent state cannot be rewound."""
        return not (weights.shape.state_bytes or (weights.shape.window and not self.pools_cache))

    def gpu_speed(self, gpus: int) -> float:
        """Say how many of so many GPUs work on a token at the same time."""
        return 1

    def seconds_to_load(self, download: float, software: float) -> float:
        """Estimate when it starts to load, from how long the weights and the software take."""
        return max(download, software)

    # Starting it

    def sources(self) -> str:
        return ""

    @abstractmethod
    def on_host(self, settings: EngineSettings, host: TargetHost) -> HostSetup: ...

    def local_build(self, asked: str | None) -> str | None:
        """Choose which of its `builds` this machine would run."""
        return None

    def advice_on(self, build: str | None) -> str | None:
        """Tell the user of a build that is slower than it could be."""
        return None

    def faster_build(self, build: str | None) -> tuple[str, str] | None:
        """Name a better build that this machine can make, with the question that offers it."""
        return None

    def launch(self, settings: EngineSettings, build: str | None, machine: ThisMachine) -> Launch:
        raise BadInput(f"{self.title} does not run on this machine.")


class ModelFiles(NamedTuple):
    """What a repository's headers say of one quantisation."""

    quant: str
    parts: int = 1
    tensor_types: frozenset[int] = frozenset()
    """Of a GGUF file, if its headers were read."""
    method: str | None = None
    """The quantisation method that a config.json names."""
    architecture: str = ""
    chat_template: str = ""
    """That of a GGUF file."""
