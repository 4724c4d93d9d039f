"""Check the tool calls in a reply against the tools of its request."""

import json
import re
from collections.abc import Callable

from infer_cli.batch.protocol.request import function_name
from infer_cli.batch.rows import json_values
from infer_cli.errors import BadInput
from infer_cli.http.replies import Json
from infer_cli.runtime.features import FORCED_TOOL, features_of

Check = Callable[[Json, str], str | None]
"""Takes a request's body and its answer, and says how that breaks the request's schema."""
# How models begin a call. It stays in the text if the server has no parser for it.
_UNREAD_CALL = re.compile(
    r"(?<!`)(<tool_call>\s*(\{|<function=|[\w.-]+\s*<arg_key>)|\[TOOL_CALLS\]\S|<\|python_tag\|>\S"
    r"|<\|tool_call>call:|<function=[\w.-]+>|<.tool.calls.(section.)?begin.>)"
)


def _offered(body: Json) -> dict[str, Json]:
    """Return the request's tools by name. `functions` is the older name of `tools`."""
    tools, older = (x if isinstance(x := body.get(k), list) else [] for k in ("tools", "functions"))
    functions = [tool["function"] for tool in tools if function_name(tool)] + older
    return {str(one.get("name")): one for one in functions if isinstance(one, dict)}


def _argument_fault(given: object, parameters: object, check: Check | None) -> str | None:
    text = given if isinstance(given, str) else json.dumps({} if given is None else given)
    try:
        arguments = json_values.loads(text := text.strip() or "{}")
    except ValueError:
        return "are not JSON"
    if not isinstance(arguments, dict):
        return "are not a JSON object"
    if not (check and isinstance(parameters, dict)):
        return None
    try:
        violation = check({"response_format": {"schema": parameters}}, text)
    except BadInput:  # servers take loose schemas, such as one whose type is "dict"
        required = x if isinstance(x := parameters.get("required"), list) else []
        violation = next((f"{x!r} is missing" for x in required if str(x) not in arguments), None)
    return violation and f"break its schema: {violation}"


def fault(
    calls: list[Json], answer: str, ending: str, body: Json, check: Check | None
) -> str | None:
    """Say what is wrong with the tool calls, if anything. `answer` is the text beside them."""
    offered, choice = _offered(body), body.get("tool_choice")
    if offered and _UNREAD_CALL.search(answer):
        return "the server left a tool call in the reply's text; it may lack a tool parser"
    if not calls and FORCED_TOOL in features_of(body):
        return "the request requires a tool call, and the reply has none"
    if not calls and ending in ("tool_calls", "function_call"):
        return "the reply ends for a tool call, and has none"
    if len(calls) > 1 and body.get("parallel_tool_calls") is False:
        return f"the reply has {len(calls)} tool calls, and the request allows one"
    for call in calls:
        name = str(call.get("name"))
        if name not in offered or choice == "none" or function_name(choice) not in (None, name):
            return f"the reply has a tool call to {name[:80]!r}, which the request does not allow"
        if why := _argument_fault(call.get("arguments"), offered[name].get("parameters"), check):
            return f"the arguments of the tool call to {name} {why}"
    return None
