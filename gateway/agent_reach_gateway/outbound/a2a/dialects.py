"""The four operations that we ask of agents, in A2A 1.0's and 0.3's shapes, by way of the SDK."""

import json
from typing import Any, Literal

from a2a import types
from a2a.compat.v0_3 import a2a_v0_3_pb2 as old_proto
from a2a.compat.v0_3 import conversions
from a2a.compat.v0_3 import types as old_json
from a2a.compat.v0_3.proto_utils import FromProto, ToProto
from google.protobuf.json_format import MessageToDict, ParseDict
from google.protobuf.message import Message

from agent_reach import jsontext
from agent_reach_gateway.outbound.a2a.parts import Json

Operation = Literal[
    "SendMessage", "SendStreamingMessage", "GetTask", "CancelTask", "SubscribeToTask"
]

_GIVE_A_TASK = ("GetTask", "CancelTask")
_MAX_ID = 1024


def request_proto(operation: Operation, request: Json, *, legacy: bool) -> Message:
    """For REST and gRPC. `request` is in 1.0's JSON."""
    if not legacy:
        name: str = "SendMessage" if operation == "SendStreamingMessage" else operation
        parsed: Message = _parsed(request, getattr(types, f"{name}Request")())
        return parsed
    if "message" not in request:
        name = "TaskSubscription" if operation == "SubscribeToTask" else operation
        named: Message = getattr(old_proto, f"{name}Request")(name=f"tasks/{request['id']}")
        return named
    params = _old_params(request)
    return old_proto.SendMessageRequest(
        request=ToProto.message(params.message),
        configuration=ToProto.message_send_configuration(params.configuration),
    )


def old_params(request: Json) -> Json:
    """For 0.3 over JSON-RPC."""
    if "message" not in request:
        return {"id": request["id"]}
    return _old_params(request).model_dump(mode="json", by_alias=True, exclude_none=True)


def event_from_proto(operation: Operation, response: Json | bytes, *, legacy: bool) -> Json:
    """Any response, as an event of a 1.0 stream. What sending gives is such an event already."""
    family: Any = old_proto if legacy else types
    message = family.Task() if operation in _GIVE_A_TASK else family.StreamResponse()
    if isinstance(response, bytes):
        message.ParseFromString(response)
    else:
        ParseDict(response, message, ignore_unknown_fields=True)
    event = family.StreamResponse(task=message) if operation in _GIVE_A_TASK else message
    return event_from_old(FromProto.stream_response(event)) if legacy else _checked(event)


def event_from_old(result: object) -> Json:
    response = old_json.SendStreamingMessageSuccessResponse.model_validate({"result": result})
    return _checked(conversions.to_core_stream_response(response))


def _checked(event: types.StreamResponse) -> Json:
    ids = event.task.id, event.status_update.task_id, event.artifact_update.task_id
    if not (event.HasField("message") or 0 < len("".join(ids)) <= _MAX_ID):
        raise ValueError("neither a message nor a task")
    return MessageToDict(event)


def _old_params(request: Json) -> old_json.MessageSendParams:
    message = _parsed(request, types.SendMessageRequest())
    return conversions.to_compat_send_message_request(message, request_id=0).params


def _parsed(request: Json, message: Any) -> Any:
    return ParseDict(json.loads(jsontext.encode(request)), message)  # Protobuf knows no Decimal.
