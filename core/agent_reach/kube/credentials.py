"""Finds the API server and our credentials for it."""

import os
import ssl
from dataclasses import dataclass

import yaml
from kubernetes.aio import config
from kubernetes.aio.client.configuration import Configuration

from agent_reach.kube.errors import KubeError


@dataclass(frozen=True)
class Access:
    configuration: Configuration
    tls: ssl.SSLContext

    async def headers(self) -> dict[str, str]:
        """The official client re-reads a rotated service-account token here."""
        token = await self.configuration.get_api_key_with_prefix("BearerToken")
        return {"Authorization": token} if token else {}


async def load_access(kubeconfig: str | None) -> Access:
    """From the given file, else KUBECONFIG, else the pod's account, else ~/.kube/config."""
    configuration = Configuration()
    kubeconfig = kubeconfig or os.environ.get("KUBECONFIG")
    try:
        if not kubeconfig and "KUBERNETES_SERVICE_HOST" in os.environ:
            config.load_incluster_config(configuration)
        else:
            await config.load_kube_config(
                kubeconfig, client_configuration=configuration, persist_config=False
            )
    # The loader raises TypeError on a file that is empty, or is YAML but no mapping.
    except (config.ConfigException, OSError, yaml.YAMLError, TypeError, UnicodeError) as error:
        cause = "the file is no kubeconfig" if isinstance(error, TypeError) else error
        raise KubeError(
            f"found no usable Kubernetes credentials ({cause}); set KUBECONFIG, or run in a pod"
        ) from error
    tls = ssl.create_default_context(cafile=configuration.ssl_ca_cert)
    # Many cluster CAs lack the extensions that Python 3.13 asks for by default.
    tls.verify_flags &= ~ssl.VERIFY_X509_STRICT
    if configuration.cert_file:
        tls.load_cert_chain(configuration.cert_file, configuration.key_file)
    if not configuration.verify_ssl:
        tls.check_hostname = False
        tls.verify_mode = ssl.CERT_NONE
    return Access(configuration, tls)
