"""The public address of the registered scores, by which a plug-in's score calls another."""

from types import MappingProxyType

from fastood.scores import registry

SCORES = MappingProxyType(registry.SCORES)  # `fastood.register_score` adds to it.
