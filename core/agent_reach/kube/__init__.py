"""The one adapter that calls the Kubernetes API.

The official client supplies configuration and credentials. Requests go through aiohttp directly,
because its generated methods halve the rate of task writes.
"""
