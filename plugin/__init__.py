"""Who picked up, and which model should answer this turn."""

from livekit.agents import JobProcess, Plugin

from .amd import AMDCategory, AMDPredictionEvent, read_greeting
from .call import AMD, RoutedAgent, RoutedAgentMixin, watch
from .call.ear import load_vad
from .compose import Automation, RouterLLM
from .log import logger
from .routing import crisis as _crisis
from .routing import embedding as _embedding
from .version import __version__

__all__ = [
    "AMD",
    "AMDCategory",
    "AMDPredictionEvent",
    "Automation",
    "RoutedAgent",
    "RoutedAgentMixin",
    "RouterLLM",
    "__version__",
    "download_files",
    "prewarm",
    "watch",
]


def download_files() -> None:
    """Fetch the crisis model, 23 MB. A worker's `download-files` command calls this."""
    _embedding.fetch(download=True)
    _crisis.load(again=True)


def prewarm(proc: JobProcess | None = None) -> None:
    """Load everything that a call may need. It blocks, so use it as the worker's `setup_fnc`."""
    read_greeting("")
    load_vad()
    _crisis.crisis_score("hello")


class PickupPlugin(Plugin):
    def __init__(self) -> None:
        super().__init__(__name__, __version__, __name__, logger)

    def download_files(self) -> None:
        download_files()


Plugin.register_plugin(PickupPlugin())
