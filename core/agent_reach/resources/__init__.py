"""The custom resources, as pydantic models. They are the one source of the CRDs."""
