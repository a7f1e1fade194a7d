"""Putting together the head that a config names, from the registered parts."""

from detectron2.config import CfgNode
from torch import nn

from cpe_core.options import create
from cpe_core.parts import PARTS, Head, Miner, ScorePlugin, Sizes

from ..utils.errors import InputError


def build_head(cfg: CfgNode, sizes: Sizes) -> Head:
    unused = list(cfg.WSOD.PLUGINS)

    def plugins() -> list[nn.Module]:
        unused.clear()
        return [build(name, ScorePlugin) for name in cfg.WSOD.PLUGINS]

    def build(name: str, kind: type) -> nn.Module:
        known = [key for key, part in PARTS.items() if issubclass(part, kind)]
        if name not in known:
            raise InputError(
                f"no {kind.__name__} is named {name!r}. Choose from {', '.join(known)}, "
                "or name the file that registers it in IMPORTS."
            )
        options = {key.lower(): value for key, value in cfg.WSOD[name.upper()].items()}
        offers = {"sizes": lambda: sizes, "miner": lambda: build(cfg.WSOD.MINER, Miner), "plugins": plugins}
        try:
            return create(PARTS[name], options, **offers)
        except InputError:
            raise
        except ValueError as error:
            raise InputError(f"WSOD.{name.upper()}: {error}") from error

    head = build(cfg.WSOD.HEAD, Head)
    if unused:
        raise InputError(f"the {cfg.WSOD.HEAD} head takes no plug-ins, but WSOD.PLUGINS names {unused[0]}")
    assert isinstance(head, Head)
    return head
