"""Agent-Reach: the delivery layer between AI agents on Kubernetes.

The public Python API is what this module exports. Every submodule is private, and is shared by
the operator, the gateway and the command line.
"""

__version__ = "0.1.0"

__all__ = ["__version__"]
