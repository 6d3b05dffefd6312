"""Converts the model.json of an older bundle format to the current layout.

| Format | Change                                                                              |
|--------|-------------------------------------------------------------------------------------|
| 1      | The attention branch and the decision head. model.onnx holds a copy of the weights. |
| 2      | Adds MEDIRL.                                                                        |
| 3      | Moves the heads under `architecture.heads`, the weights out of the graphs, and the  |
|        | reference outputs from model.json to self_check.npz. Adds the objects head.         |
| 4      | Adds the view head, the colour correction, and model.onnx again in several parts.   |
| 5      | Adds the shared backbone and the lane head, and drops the parts.                    |

A bundle of any format runs its own model.onnx. No file is rewritten.
"""

from typing import Any, NamedTuple

import numpy as np

from ruap_ros.model.head import NamedArrays

_INLINE_OUTPUTS = ("shares", "scores")
_ARCHITECTURE_KEYS = ("attention", "regions")
_PARTIAL_GRAPH_PREFIXES = ("brief.", "look_")


class MigratedManifest(NamedTuple):
    """A model.json in the current layout. `format_version` keeps its stored value."""

    fields: dict[str, Any]
    reference_outputs: NamedArrays
    """The self-check's outputs, if model.json held them; otherwise empty."""


def migrate_manifest(stored_fields: dict[str, Any]) -> MigratedManifest:
    """Convert `stored_fields`, the parsed model.json of any supported format.

    Raises:
        AttributeError, KeyError, TypeError, ValueError: A field is missing or of the wrong type.
    """
    fields = dict(stored_fields)
    if fields["format_version"] < 3:
        fields["architecture"] = _nest_heads(fields["architecture"])
    for key in fields.keys() & {"sha256", "initializers"}:
        fields[key] = _drop_partial_graphs(fields[key])
    fields["self_check"] = dict(fields["self_check"])
    inline = {name: fields["self_check"].pop(name, None) for name in _INLINE_OUTPUTS}
    reference = {name: np.array(values, float) for name, values in inline.items() if values}
    return MigratedManifest(fields, reference)


def _nest_heads(architecture: dict[str, Any]) -> dict[str, Any]:
    """Move the heads under `heads`. A head that is absent is stored as null."""
    kept = {key: value for key, value in architecture.items() if key in _ARCHITECTURE_KEYS}
    heads = {
        key: spec for key, spec in architecture.items() if key not in kept and spec is not None
    }
    return kept | {"heads": heads}


def _drop_partial_graphs(by_filename: dict[str, Any]) -> dict[str, Any]:
    return {
        name: value
        for name, value in by_filename.items()
        if not (name.startswith(_PARTIAL_GRAPH_PREFIXES) and name.endswith(".onnx"))
    }
