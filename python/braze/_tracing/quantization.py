"""Which layers the option `quantize` applies to. The core does the rest."""

import fnmatch
import re
from collections.abc import Iterable

import torch
from torch.fx import GraphModule, Node

from braze import _core
from braze._torch import nodes, private
from braze._torch.private import tracing

_WORD = re.compile(r"\w+")
_ROOT = re.compile(r"^\W*\w+\['\w+'\]")  # L['self']
_CONTAINERS = {"_modules", "_parameters", "_buffers"}


def names_in(module: GraphModule) -> list[str]:
    """Of all that `quantize_skip` could match in Dynamo's graph."""
    return [name for node in module.graph.nodes for name in _names_of(node)]


def refuse_unknown_names(model: torch.nn.Module, options: _core.Options) -> None:
    parameters = [name for name, _ in model.named_parameters(remove_duplicate=False)]
    for pattern in _patterns(options):
        if not _matches([pattern], parameters):
            raise ValueError(f"quantize_skip names {pattern!r}, but the model has no such layer")


def names_of_inputs(module: GraphModule) -> list[list[str]]:
    return [_names_of(node) for node in module.graph.find_nodes(op="placeholder")]


def mark_exceptions(
    input_names: list[list[str]], graph: GraphModule, options: _core.Options
) -> None:
    """Marks the ops of the ATen graph that are convolutions, or in a layer that is left out.

    An op is in a layer if that was being called, or if it reads one of its weights.
    """
    patterns = _patterns(options)
    weights = {
        node
        for node, position in tracing.owners_of_inputs(graph).items()
        if _matches(patterns, input_names[position])
    }
    for node in graph.graph.nodes:
        reads_weight = not weights.isdisjoint(node.all_input_nodes)
        if reads_weight and weights.issuperset(node.all_input_nodes):
            weights.add(node)
        is_convolution = "convolution" in str(node.target)
        if reads_weight or is_convolution or _matches(patterns, _names_of(node)):
            nodes.keep_precision(node)


def _patterns(options: _core.Options) -> list[str]:
    return options.quantize_skip.replace(",", " ").split()


def _names_of(node: Node) -> list[str]:
    """Dotted paths, made of expressions such as L['self']._modules['head'] that Dynamo keeps."""
    return [
        ".".join(word for word in _WORD.findall(_ROOT.sub("", source)) if word not in _CONTAINERS)
        for source in private.sources_of(node)
    ]


def _matches(patterns: Iterable[str], names: list[str]) -> bool:
    """A pattern matches any run of a name's parts. Options have lost their case."""
    return any(
        fnmatch.fnmatchcase(f".{name.lower()}.", f"*.{pattern}.*")
        for pattern in patterns
        for name in names
    )
