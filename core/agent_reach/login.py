"""How a person with only a kubeconfig proves who they are to a gateway.

They ask the chart's login account for a token, and name themselves and their groups among its
audiences. The chart's admission policy refuses any name that is not the asker's own. The API server
thus signs who they are, in a token that is good for nothing in the cluster.
"""

from collections.abc import Mapping
from typing import Any

import jwt

ACCOUNT = "agent-reach-login"
LIFETIME_S = 600
"""The shortest that Kubernetes issues. A person may since have left the groups that it names."""
_USER = "agentreach.dev/user="
_GROUP = "agentreach.dev/group="

User = Mapping[str, Any]
"""Kubernetes' UserInfo."""


def audiences_naming(user: User) -> list[str]:
    return [_USER + user["username"], *(_GROUP + name for name in user.get("groups", ()))]


def person_behind(user: User, token: str, namespace: str) -> User | None:
    """For a token that has passed a TokenReview as `user`. None if it is a faulty login."""
    if user["username"] != f"system:serviceaccount:{namespace}:{ACCOUNT}":
        return user
    try:
        # The review has checked the signature.
        claims = jwt.decode(token, options={"verify_signature": False})
        audiences, lifetime = claims["aud"], claims["exp"] - claims["iat"]
    except (jwt.InvalidTokenError, KeyError):
        return None
    names, groups = (
        [each.removeprefix(prefix) for each in audiences if each.startswith(prefix)]
        for prefix in (_USER, _GROUP)
    )
    if len(names) != 1 or lifetime > LIFETIME_S:
        return None
    return {"username": names[0], "groups": groups}
